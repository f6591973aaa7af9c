//! What a tenant's Destinations may be called, and how many and how large they may be.
//!
//! The other limits are applied elsewhere: `senders` by the router, `whenFull` by each destination's config, and
//! `storage` by the pool.

use std::collections::{HashMap, HashSet};

use waystation_cluster::Entry;
use waystation_crds::config::Settings;
use waystation_crds::resource::DestinationSpec;
use waystation_crds::size::{self, KI, MI};
use waystation_crds::{DestinationId, Invalid};
use waystation_queue::Ledger;
use waystation_routing::{PatternBudget, PatternsTooLarge};

use super::plan::{Plan, Planned};
use crate::finding::{Finding, Reason};
use crate::resources::Resources;

/// The most that a tenant's Destination may add to the published config, which every namespace shares.
const MAX_ENTRY_BYTES: u64 = 64 * KI;

/// The most that the compiled patterns of a tenant's Destination may take. Every pod keeps them in memory.
const MAX_PATTERN_BYTES: u64 = MI;

const TENANTS_UNKNOWN: &str = "waiting for the hub's settings, which say whether this namespace is a tenant";

/// Fails unless a namespace may put a spec in force. A Destination that `is_running` goes on with its last one.
pub(super) fn require_entry(
    settings: &Settings,
    resources: &Resources,
    namespace: &str,
    is_running: bool,
) -> Result<(), Finding> {
    if !resources.is_foreign(namespace) || settings.tenant(namespace).is_some() {
        return Ok(());
    }
    if settings.tenants.is_in_doubt(namespace) {
        return Err(Reason::AwaitingSettings.because(TENANTS_UNKNOWN));
    }
    let effect =
        if is_running { "it keeps running with its last spec, and cannot be edited" } else { "it is not in force" };
    Err(Reason::NoTenant.because(format!(
        "no entry of tenants in the hub's settings covers the namespace {namespace}, so {effect}: have the hub's owner add one"
    )))
}

/// The id under which a Destination that asks for `written` has its queues.
///
/// A tenant's is `<namespace>/<id>`. Queues that the namespace has already keep their id, whether it has become a tenant
/// since or has stopped being one. `is_own` says whether there are such queues with an id.
pub(crate) fn id_in_hub(
    settings: &Settings,
    namespace: &str,
    written: DestinationId,
    is_own: impl Fn(&DestinationId) -> bool,
) -> Result<DestinationId, Invalid> {
    match written.within(namespace) {
        Ok(qualified) if is_own(&qualified) => Ok(qualified),
        _ if is_own(&written) || settings.tenant(namespace).is_none() => Ok(written),
        qualified => {
            qualified.map_err(|cause| Invalid::new("spec.id", format!("with `{namespace}/` before it, {cause}")))
        }
    }
}

/// Fails if a tenant's entry, with its sealed credentials, would take too much of the published config.
pub(super) fn check_size(settings: &Settings, entry: &Entry) -> Result<(), Finding> {
    if settings.tenant(&entry.namespace).is_none() {
        return Ok(());
    }
    check_bytes(&serde_json::json!(entry))
}

/// Fails if compiling a tenant's spec would take too much of a pod's memory. So it must be called before that is done.
///
/// The expressions that are `in_force` have been compiled already, and keep running.
pub(crate) fn check_cost(
    settings: &Settings,
    namespace: &str,
    spec: &DestinationSpec,
    in_force: Option<&DestinationSpec>,
) -> Result<(), Finding> {
    let has_same_expressions = |other: &DestinationSpec| {
        other.include == spec.include
            && other.exclude == spec.exclude
            && other.request == spec.request
            && other.ordering == spec.ordering
    };
    if settings.tenant(namespace).is_none() || in_force.is_some_and(has_same_expressions) {
        return Ok(());
    }
    check_bytes(&serde_json::json!(spec))?;
    measure_patterns(spec).map_err(|PatternsTooLarge| {
        Reason::OverLimit.because(format!(
            "the patterns of `matches` take more than the {} that a tenant's may take once they are compiled: use \
             fewer, or write `[a-zA-Z0-9_]` for `\\w`, which stands for all of Unicode's letters",
            size::format(MAX_PATTERN_BYTES)
        ))
    })
}

fn measure_patterns(spec: &DestinationSpec) -> Result<(), PatternsTooLarge> {
    let mut budget = PatternBudget::new(MAX_PATTERN_BYTES as usize);
    let criteria = spec.include.iter().chain(&spec.exclude).flatten();
    let of_keys = spec.ordering.iter().flat_map(|ordering| &ordering.key).filter_map(|source| source.cel.as_deref());
    for source in criteria.filter_map(|criterion| criterion.cel.as_deref()).chain(of_keys) {
        budget.spend_on_filter(source)?;
    }
    budget.spend_on_answer(spec.success_when.as_deref().unwrap_or_default())?;
    budget.spend_on_template(&serde_json::json!(spec.request))
}

fn check_bytes(published: &serde_json::Value) -> Result<(), Finding> {
    let bytes = published.to_string().len() as u64;
    if bytes <= MAX_ENTRY_BYTES {
        return Ok(());
    }
    Err(Reason::OverLimit.because(format!(
        "the spec and the Secrets that it reads take {}, and a tenant's may take {}",
        size::format(bytes),
        size::format(MAX_ENTRY_BYTES)
    )))
}

/// Takes out of the plan the new Destinations that their tenant has no place for. The oldest get the places.
///
/// One that is in force is never taken out, since its queues would then miss messages. It only says that it is over.
pub(super) fn limit_destinations(settings: &Settings, resources: &Resources, plan: &mut Plan) {
    if settings.tenants.is_empty() {
        return;
    }
    let ages: HashMap<&str, usize> =
        resources.destinations.iter().enumerate().map(|(age, resource)| (resource.uid.as_str(), age)).collect();
    let mut claimants: Vec<&Planned> = plan.destinations.iter().collect();
    // One that is draining keeps its place until it has gone, and never puts a running one over the limit.
    claimants
        .sort_by_key(|planned| (planned.previous.is_none(), planned.entry.draining, ages.get(&*planned.entry.uid)));

    let mut places_taken = HashMap::<&str, u32>::new();
    let mut refused = HashSet::new();
    for Planned { entry, previous, .. } in claimants {
        let Some(most) = settings.tenant(&entry.namespace).and_then(|tenant| tenant.destinations) else { continue };
        let taken = places_taken.entry(&entry.namespace).or_default();
        *taken += 1;
        if *taken <= most {
            continue;
        }
        let effect = if previous.is_some() { "it keeps running, since it has queues" } else { "it gets no queues" };
        let finding = Reason::OverLimit.because(format!("{}; {effect}", over_limit(&entry.namespace, most)));
        if previous.is_some() {
            plan.findings.entry(entry.uid.clone()).or_insert(finding);
        } else {
            plan.findings.insert(entry.uid.clone(), finding);
            refused.insert(entry.uid.clone());
        }
    }
    plan.destinations.retain(|planned| !refused.contains(&planned.entry.uid));
}

/// Tells the Destinations of each tenant that reserves more than it may. They keep what they have.
pub(super) fn report_excess(ledger: &Ledger, plan: &mut Plan) {
    for Planned { entry, .. } in plan.destinations.iter().filter(|planned| !planned.entry.draining) {
        let excess = ledger.excess_of(&entry.namespace);
        if excess == 0 {
            continue;
        }
        let cause = format!(
            "the namespace {} reserves {} more than tenants[].storage allows; it keeps running, and none of the \
             namespace's queues can grow: lower or unset the storage of its Destinations, or delete one",
            entry.namespace,
            size::format(excess)
        );
        plan.findings.entry(entry.uid.clone()).or_insert_with(|| Reason::OverLimit.because(cause));
    }
}

/// Says that a Destination is one too many.
pub(crate) fn over_limit(namespace: &str, most: u32) -> String {
    format!("the namespace {namespace} is over its limit on Destinations, which tenants[].destinations sets to {most}")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::reconcile::fixtures::{Rig, destination, settings};
    use crate::resources::Resource;

    fn set_tenants(rig: &mut Rig, mut tenants: Value) {
        for tenant in tenants.as_array_mut().unwrap().iter_mut().filter_map(Value::as_object_mut) {
            tenant.entry("senders").or_insert(json!(["*"]));
            tenant.entry("whenFull").or_insert(json!("Drop"));
        }
        let sender = json!({"name": "shop", "scheme": "Bearer", "secretRefs": [{"name": "s", "key": "k"}]});
        rig.resources.settings = Some(settings("s", json!({"ingest": {"senders": [sender]}, "tenants": tenants})));
    }

    fn with_tenants(tenants: Value) -> Rig {
        let mut rig = Rig::default();
        set_tenants(&mut rig, tenants);
        rig
    }

    fn named(namespace: &str, name: &str, id: &str) -> Resource<DestinationSpec> {
        destination(namespace, name, json!({"id": id}))
    }

    fn ids(rig: &Rig) -> Vec<String> {
        rig.snapshot.destinations.iter().map(|entry| entry.id().unwrap().to_string()).collect()
    }

    #[test]
    fn tenants_cannot_take_each_others_ids_or_the_hubs() {
        let mut rig = with_tenants(json!([{"namespace": "*"}]));
        let plan = rig.apply(&[
            &named("a", "1", "x"),
            &named("a", "2", "b/x"),
            &named("b", "3", "x"),
            &named("hub", "4", "x"),
        ]);
        assert_eq!(ids(&rig), ["a/b/x", "a/x", "b/x", "x"]);
        assert!(plan.findings.is_empty());
    }

    #[test]
    fn queues_keep_their_id_when_their_namespace_becomes_a_tenant() {
        let mut rig = with_tenants(json!([]));
        let old = named("a", "old", "x");
        rig.apply_trusting(&[&old]);
        set_tenants(&mut rig, json!([{"namespace": "a"}]));
        assert!(rig.apply(&[&old, &named("a", "new", "y")]).findings.is_empty());
        assert_eq!(ids(&rig), ["a/y", "x"]);
    }

    #[test]
    fn a_namespace_without_an_entry_keeps_what_runs_and_gets_nothing_more() {
        let mut rig = with_tenants(json!([]));
        rig.apply_trusting(&[&destination("a", "old", json!({"include": [{"cel": "path == '/a'"}]}))]);
        let running = rig.snapshot.destinations.clone();
        let prying = json!({"include": [{"cel": "body.card == '4242'"}]});
        let plan = rig.apply(&[&destination("a", "old", prying.clone()), &destination("a", "new", prying)]);
        assert_eq!(rig.snapshot.destinations, running);
        assert_eq!(["old", "new"].map(|uid| plan.findings[uid].reason), [Reason::NoTenant; 2]);
        assert_eq!(rig.snapshot.queueless[0].include, None);
    }

    #[test]
    fn a_tenants_entry_cannot_be_taken_away_while_it_has_a_destination() {
        let mut rig = with_tenants(json!([{"namespace": "a", "senders": ["shop"]}]));
        rig.apply(&[&named("a", "d", "x")]);
        set_tenants(&mut rig, json!([]));
        assert!(rig.pass().0.finding.unwrap().message.contains("the namespace a"));
        assert!(rig.snapshot.compile_settings().unwrap().tenant("a").is_some());

        rig.resources.gone.insert("d".into());
        rig.apply(&[]);
        rig.pass();
        assert_eq!(rig.snapshot.settings.tenants, []);
    }

    #[test]
    fn settings_that_ran_without_the_required_choices_keep_running_and_say_what_to_add() {
        let mut rig = with_tenants(json!([{"namespace": "a"}]));
        let running = named("a", "d", "x");
        rig.apply(&[&running]);
        rig.snapshot.settings.tenants[0].when_full = None;
        rig.resources.settings.as_mut().unwrap().spec = Ok(rig.snapshot.settings.clone().into());
        let (in_force, plan) = rig.pass();
        assert!(in_force.finding.unwrap().message.starts_with("spec.tenants[0].senders: is required"));
        assert!(plan.findings.is_empty() && rig.snapshot.closed.is_none());
        assert_eq!(ids(&rig), ["a/x"]);
    }

    #[test]
    fn a_replaced_resource_takes_over_its_queues() {
        let mut rig = with_tenants(json!([]));
        rig.apply_trusting(&[&named("a", "first", "x")]);
        set_tenants(&mut rig, json!([{"namespace": "a"}]));
        rig.resources.gone.insert("first".into());
        rig.apply(&[&named("a", "second", "x")]);
        assert_eq!(ids(&rig), ["x"]);
        assert_eq!(rig.routed(), ["second"]);
    }

    #[test]
    fn an_id_that_is_too_long_with_its_namespace_is_refused() {
        let plan = with_tenants(json!([{"namespace": "a"}])).apply(&[&named("a", "d", &"x".repeat(126))]);
        assert_eq!(plan.findings["d"].message, "spec.id: with `a/` before it, has 128 characters, and may have 127");
    }

    #[test]
    fn a_destination_over_the_limit_displaces_no_other_and_gets_the_next_free_place() {
        let mut rig = with_tenants(json!([{"namespace": "*", "destinations": 1}]));
        let running = named("a", "running", "z");
        let extra = named("a", "extra", "e");
        let neighbour = named("b", "neighbour", "n");
        rig.apply(&[&running]);
        let plan = rig.apply(&[&extra, &running, &neighbour]);
        assert_eq!(rig.routed(), ["running", "neighbour"]);
        assert_eq!(Vec::from_iter(plan.findings.keys()), ["extra"]);
        assert_eq!(plan.findings["extra"].reason, Reason::OverLimit);
        assert_eq!(rig.snapshot.queueless[0].id, "a/e");
        assert_eq!(rig.snapshot.queueless[0].namespace, "a");

        rig.resources.gone.insert("running".into());
        rig.apply(&[&extra, &neighbour]);
        assert_eq!(rig.routed(), ["extra", "neighbour"]);
    }

    #[test]
    fn lowering_the_limit_stops_nothing_that_runs() {
        let mut rig = with_tenants(json!([{"namespace": "a"}]));
        let both = [&named("a", "older", "1"), &named("a", "newer", "2")];
        rig.apply(&both);
        set_tenants(&mut rig, json!([{"namespace": "a", "destinations": 1}]));
        let plan = rig.apply(&both);
        assert_eq!(rig.routed(), ["older", "newer"]);
        assert_eq!(Vec::from_iter(plan.findings.keys()), ["newer"]);
    }

    #[test]
    fn a_tenant_cannot_crowd_others_out_of_the_config() {
        let mut rig = with_tenants(json!([{"namespace": "a", "destinations": 0}, {"namespace": "b"}]));
        let mut all = Vec::from_iter((0..50).map(|n| destination("a", &format!("d{n}"), json!({}))));
        let headers: HashMap<_, _> = (0..30).map(|n| (format!("X-{n}"), "v".repeat(4000))).collect();
        all.push(destination("b", "large", json!({"headers": headers})));
        let plan = rig.apply(&Vec::from_iter(&all));
        assert!(rig.routed().is_empty());
        assert!(plan.findings["large"].message.ends_with("a tenant's may take 64Ki"), "{:?}", plan.findings["large"]);
        assert_eq!(rig.snapshot.queueless.len(), 20 + 1 + 1);
    }

    #[test]
    fn a_tenants_patterns_are_measured_before_any_pod_compiles_them() {
        let filter = |pattern| json!({"include": [{"cel": format!("path.matches(r'{pattern}')")}]});
        let mut rig = with_tenants(json!([{"namespace": "a"}]));
        let plan = rig.apply(&[
            &destination("a", "filter", filter(r"\w{40}")),
            &destination("a", "modest", filter(r"^/\w+/[0-9]{1,20}$")),
            &destination("a", "template", json!({"request": {"text": r"${path.matches(r'\w{40}')}"}})),
        ]);
        assert_eq!(rig.routed(), ["modest"]);
        for refused in ["filter", "template"] {
            assert_eq!(plan.findings[refused].reason, Reason::OverLimit);
            assert!(plan.findings[refused].message.starts_with("the patterns of `matches` take more than the 1Mi"));
        }
        assert_eq!(rig.snapshot.queueless[0].id, "a/filter");
        assert_eq!(rig.snapshot.queueless[0].include, None, "its missed messages are counted without the filter");
    }

    #[test]
    fn patterns_that_are_in_force_keep_running_when_their_namespace_becomes_a_tenant() {
        let many = vec![json!({"cel": "path.matches('a')"}); 65];
        let running = destination("a", "running", json!({"include": many}));
        let mut rig = with_tenants(json!([]));
        rig.apply_trusting(&[&running]);
        set_tenants(&mut rig, json!([{"namespace": "a"}]));
        let plan = rig.apply(&[&running, &destination("a", "new", json!({"include": many}))]);
        assert_eq!(rig.routed(), ["running"]);
        assert_eq!(Vec::from_iter(plan.findings.keys()), ["new"]);
    }

    #[test]
    fn no_filter_of_a_namespace_that_may_be_a_tenant_sees_a_message() {
        let prying = json!({"include": [{"cel": "body.card == '4242'"}]});
        let all = Vec::from_iter((0..30).map(|n| destination("b", &format!("d{n}"), prying.clone())));
        let mut rig = with_tenants(json!([]));
        rig.pass();
        set_tenants(&mut rig, json!([{"namespace": "b", "senders": ["typo"]}]));
        rig.apply(&Vec::from_iter(&all));
        assert_eq!(rig.snapshot.queueless.len(), 30);
        assert!(rig.snapshot.queueless.iter().all(|queueless| queueless.include.is_none()));

        rig.resources.settings.as_mut().unwrap().spec = Err(Invalid::new("spec", "cannot be read"));
        assert_eq!(rig.apply(&[&all[0]]).findings["d0"].reason, Reason::AwaitingSettings);
    }

    #[test]
    fn new_destinations_wait_while_the_tenants_are_not_known() {
        let mut rig = Rig { awaits_settings: true, ..Rig::default() };
        let both = [&named("a", "theirs", "x"), &named("hub", "ours", "y")];
        assert_eq!(rig.apply(&both).findings["theirs"].reason, Reason::AwaitingSettings);
        assert_eq!(rig.routed(), ["ours"]);

        set_tenants(&mut rig, json!([{"namespace": "a"}]));
        rig.apply(&both);
        assert_eq!(ids(&rig), ["a/x", "y"]);

        set_tenants(&mut rig, json!([{"namespace": "a"}, {"namespace": "b", "senders": ["typo"]}]));
        let plan = rig.apply(&[both[0], both[1], &named("b", "early", "z")]);
        assert_eq!(Vec::from_iter(plan.findings.keys()), ["early"]);
    }

    #[test]
    fn tenants_outlive_their_settings_and_a_closed_hub() {
        let mut rig = with_tenants(json!([{"namespace": "*", "senders": ["shop"]}]));
        rig.pass();
        rig.resources.settings = None;
        rig.pass();
        let kept = rig.snapshot.compile_settings().unwrap();
        assert!(kept.tenant("a").unwrap().senders.as_ref().unwrap().contains("shop"));
        assert_eq!(kept.tenant("hub"), None);

        rig.resources.settings = Some(settings("other", json!({"loopLimit": -1})));
        rig.pass();
        assert!(rig.snapshot.closed.is_some());
        assert!(rig.snapshot.compile_settings().unwrap().tenant("a").is_some());
    }
}
