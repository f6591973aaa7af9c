//! What the config says after a series of changes to the Destinations.

use serde_json::json;
use waystation_cluster::Hold;

use super::fixtures::{Rig, destination};
use crate::finding::Reason;
use crate::resources::{Resource, Source};

#[test]
fn a_pass_that_changes_nothing_publishes_nothing() {
    let mut rig = Rig::default();
    let billing = destination("hub", "billing", json!({"url": "http://u:p@h"}));
    rig.apply(&[&billing]);
    let before = rig.snapshot.clone();
    rig.apply(&[&billing]);
    assert_eq!(rig.snapshot, before);
}

#[test]
fn a_destination_that_is_missing_from_the_cache_stays_until_it_is_confirmed_gone() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("hub", "billing", json!({}))]);
    rig.apply(&[]);
    assert_eq!(rig.routed(), ["billing"]);

    let successor = destination("hub", "new", json!({"id": "billing"}));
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
    rig.apply(&[&destination("hub", "billing", json!({}))]);
    rig.apply(&[]);
    assert!(rig.snapshot.destinations[0].draining);
}

#[test]
fn the_holder_keeps_its_id_until_a_successor_in_its_namespace_takes_over() {
    let named = |namespace, name| destination(namespace, name, json!({"id": "X"}));
    let holder = named("hub", "holder");
    let heir = named("hub", "heir");
    let mut rig = Rig::default();
    rig.apply(&[&holder]);
    assert_eq!(rig.apply(&[&heir, &holder]).findings["heir"].reason, Reason::DuplicateId);
    assert_eq!(rig.routed(), ["holder"]);
    assert_eq!(rig.snapshot.queueless[0].id, "hub/heir");

    let plan = rig.apply(&[&Resource { deleting: true, ..holder }, &named("b", "stranger"), &heir]);
    assert_eq!(rig.routed(), ["heir"]);
    assert_eq!(plan.findings["stranger"].reason, Reason::DuplicateId);
}

#[test]
fn an_id_cannot_be_changed() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("hub", "d", json!({"id": "old"}))]);
    let plan = rig.apply(&[&destination("hub", "d", json!({"id": "new"}))]);
    assert_eq!(rig.routed(), ["d"]);
    assert_eq!(plan.destinations[0].config.id.as_str(), "old");
    assert!(plan.findings["d"].message.starts_with("spec.id: cannot be changed"));
}

#[test]
fn a_bad_edit_changes_nothing_and_no_credential_is_in_clear() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("hub", "d", json!({"url": "http://u:hunter2@h/?k=hunter2"}))]);
    let plan = rig.apply(&[&destination("hub", "d", json!({"url": "http://other", "timeout": "soon"}))]);
    assert!(plan.destinations[0].is_unchanged());
    assert!(plan.findings["d"].message.starts_with("spec.timeout"));
    assert!(!serde_json::to_string(&plan.destinations[0].entry).unwrap().contains("hunter2"));
}

#[test]
fn an_expression_that_can_never_work_is_refused_unless_it_is_already_in_force() {
    let include = json!([{"cel": "path.startswith('/a')"}]);
    let flawed = destination("hub", "d", json!({"include": include, "timeout": "5s"}));
    let mut rig = Rig::default();
    assert_eq!(rig.apply(&[&flawed]).findings["d"].reason, Reason::InvalidSpec);
    assert_eq!(rig.snapshot.queueless[0].include, None, "every message counts as missed");

    rig.apply(&[&destination("hub", "d", json!({}))]);
    std::sync::Arc::make_mut(&mut rig.snapshot.destinations[0].spec).include = serde_json::from_value(include).unwrap();
    assert!(rig.apply(&[&flawed]).findings.is_empty());
    assert!(rig.snapshot.destinations[0].spec.timeout.is_some());
}

#[test]
fn a_destination_without_queues_misses_only_what_its_filter_matches() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("hub", "d", json!({"timeout": "soon", "include": [{"cel": "path == '/a'"}]}))]);
    assert_eq!(rig.snapshot.queueless[0].id, "d");
    assert!(rig.snapshot.queueless[0].include.is_some());
}

#[test]
fn the_destinations_without_queues_that_do_not_fit_are_counted_together() {
    let invalid = Vec::from_iter((0..1001).map(|number| destination("hub", &format!("d{number}"), json!({"url": ""}))));
    let mut rig = Rig::default();
    rig.apply(&Vec::from_iter(&invalid));
    assert_eq!((rig.snapshot.queueless.len(), rig.snapshot.queueless[1000].id.as_str()), (1001, "_others"));
}

#[test]
fn a_deletion_purges_only_if_the_latest_edit_says_so_too() {
    for (policy, is_purged) in [("Purge", true), ("Block", false)] {
        let mut rig = Rig::default();
        rig.apply(&[&destination("hub", "d", json!({"deletionPolicy": "Purge"}))]);
        let refused = destination("hub", "d", json!({"deletionPolicy": policy, "timeout": "soon"}));
        let plan = rig.apply(&[&Resource { deleting: true, ..refused }]);
        assert_eq!(plan.destinations[0].is_purging(), is_purged, "{policy}");
    }
}

#[test]
fn an_edit_in_a_namespace_that_may_be_going_is_not_called_ready() {
    let mut rig = Rig::default();
    rig.apply(&[&destination("hub", "d", json!({}))]);
    rig.resources.unread.insert("hub".into());
    let plan = rig.apply(&[&destination("hub", "d", json!({"url": "http://other"}))]);
    assert_eq!(plan.findings["d"].reason, Reason::Progressing);
}

#[test]
fn a_new_config_holds_messages_until_every_namespace_has_been_read_once() {
    let billing = destination("hub", "billing", json!({}));
    let mut rig = Rig::default();
    let mut is_holding = |unread: &[&str]| {
        rig.resources.unread = unread.iter().map(ToString::to_string).collect();
        rig.apply(&[&billing]);
        rig.snapshot.hold == Hold::On
    };
    assert!(is_holding(&["b"]));
    assert!(is_holding(&["b"]));
    assert!(!is_holding(&[]));
    assert!(!is_holding(&["b"]));
}

#[test]
fn a_header_that_a_filter_read_before_the_upgrade_is_stored_for_as_long_as_it_is_read() {
    let reading =
        |name, header| destination("hub", name, json!({"include": [{"cel": format!("'{header}' in headers")}]}));
    let mut rig = Rig::default();
    rig.apply(&[&reading("old", "x-api-key")]);
    assert!(rig.snapshot.still_read.is_empty());

    rig.snapshot.is_upgraded = false;
    for _ in 0..2 {
        rig.apply(&[&reading("old", "x-api-key"), &reading("new", "x-token")]);
        assert_eq!(Vec::from_iter(&rig.snapshot.still_read), ["x-api-key"]);
    }
    for _ in 0..2 {
        rig.apply(&[&reading("old", "x-kind")]);
    }
    assert!(rig.snapshot.still_read.is_empty());
}
