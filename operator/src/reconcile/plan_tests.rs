//! What the config says after a series of changes to the Destinations.

use serde_json::json;
use waystation_queue::Presence;

use super::fixtures::{Rig, destination, pod};
use crate::finding::Reason;
use crate::resources::{Resource, Source};

#[test]
fn a_pass_that_changes_nothing_publishes_nothing() {
    let mut rig = Rig::default();
    let billing = destination("a", "billing", json!({"url": "http://u:p@h"}));
    rig.apply(&[&billing]);
    let before = rig.snapshot.clone();
    rig.apply(&[&billing]);
    assert_eq!(rig.snapshot, before);
}

#[test]
fn a_destination_that_is_missing_from_the_cache_stays_until_it_is_confirmed_gone() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("a", "billing", json!({}))]);
    rig.apply(&[]);
    assert_eq!(rig.routed(), ["billing"]);

    let successor = destination("a", "new", json!({"id": "billing"}));
    assert_eq!(rig.apply(&[&successor]).findings["new"].reason, Reason::Progressing);
    assert_eq!(rig.routed(), ["billing"]);
    assert_eq!(rig.snapshot.queueless, []);

    rig.resources.gone.insert("billing".into());
    rig.apply(&[&successor]);
    assert_eq!(rig.routed(), ["new"]);
}

#[test]
fn a_destination_that_is_taken_out_of_the_files_drains() {
    let mut rig = Rig::default();
    rig.resources.source = Source::Files;
    rig.apply(&[&destination("a", "billing", json!({}))]);
    rig.apply(&[]);
    assert!(rig.snapshot.destinations[0].draining);
}

#[test]
fn the_holder_keeps_its_id_until_a_successor_in_its_namespace_takes_over() {
    let named = |namespace, name| destination(namespace, name, json!({"id": "X"}));
    let holder = named("a", "holder");
    let heir = named("a", "heir");
    let mut rig = Rig::default();
    rig.apply(&[&holder]);
    assert_eq!(rig.apply(&[&heir, &holder]).findings["heir"].reason, Reason::DuplicateId);
    assert_eq!(rig.routed(), ["holder"]);
    assert_eq!(rig.snapshot.queueless[0].id, "a/heir");

    let plan = rig.apply(&[&Resource { deleting: true, ..holder }, &named("b", "stranger"), &heir]);
    assert_eq!(rig.routed(), ["heir"]);
    assert_eq!(plan.findings["stranger"].reason, Reason::DuplicateId);
}

#[test]
fn an_id_cannot_be_changed() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("a", "d", json!({"id": "old"}))]);
    let plan = rig.apply(&[&destination("a", "d", json!({"id": "new"}))]);
    assert_eq!(rig.routed(), ["d"]);
    assert_eq!(plan.destinations[0].config.id.as_str(), "old");
    assert!(plan.findings["d"].message.starts_with("spec.id: cannot be changed"));
}

#[test]
fn a_bad_edit_changes_nothing_and_no_credential_is_in_clear() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("a", "d", json!({"url": "http://u:hunter2@h/?k=hunter2"}))]);
    let plan = rig.apply(&[&destination("a", "d", json!({"url": "http://other", "timeout": "soon"}))]);
    assert!(plan.destinations[0].is_unchanged());
    assert!(plan.findings["d"].message.starts_with("spec.timeout"));
    assert!(!serde_json::to_string(&plan.destinations[0].entry).unwrap().contains("hunter2"));
}

#[test]
fn an_expression_that_can_never_work_is_refused_unless_it_is_already_in_force() {
    let include = json!([{"cel": "path.startswith('/a')"}]);
    let flawed = destination("a", "d", json!({"include": include, "timeout": "5s"}));
    let mut rig = Rig::default();
    assert_eq!(rig.apply(&[&flawed]).findings["d"].reason, Reason::InvalidSpec);
    assert_eq!(rig.snapshot.queueless[0].include, None, "every message counts as missed");

    rig.apply(&[&destination("a", "d", json!({}))]);
    rig.snapshot.destinations[0].spec.include = serde_json::from_value(include).unwrap();
    assert!(rig.apply(&[&flawed]).findings.is_empty());
    assert!(rig.snapshot.destinations[0].spec.timeout.is_some());
}

#[test]
fn a_new_feature_waits_for_the_last_older_pod() {
    let edited = destination("a", "d", json!({"include": [{"cel": "path.lowerAscii() == '/a'"}]}));
    let mut rig = Rig::default();
    rig.uptake.observe(vec![Presence { level: 1, ..pod(0) }], 0);
    rig.apply(&[&destination("a", "d", json!({}))]);
    let plan = rig.apply(&[&edited]);
    assert_eq!(plan.findings["d"].reason, Reason::AwaitingUpgrade);
    assert!(plan.destinations[0].is_unchanged());

    rig.uptake.observe(vec![pod(0)], 0);
    assert!(rig.apply(&[&edited]).findings.is_empty());
    assert_eq!(rig.snapshot.destinations[0].level, Some(2));
}

#[test]
fn a_destination_without_queues_misses_only_what_its_filter_matches() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("a", "d", json!({"timeout": "soon", "include": [{"cel": "path == '/a'"}]}))]);
    assert_eq!(rig.snapshot.queueless[0].id, "d");
    assert!(rig.snapshot.queueless[0].include.is_some());
}
