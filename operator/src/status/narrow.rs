//! The part of the status that a team may see.

use std::collections::HashSet;

use waystation_api::{EndpointStatus, HistoryStatus, HubStatus, Severity, Trouble};
use waystation_message::ENDPOINT;

use super::health::{names_in_troubles, sum_up};
use super::kind::Kind;

/// Takes out all that is not about the caller's destinations. `is_own` gets a namespace, and a Destination's name
/// unless the queues are orphaned.
pub fn narrow(status: HubStatus, is_own: impl Fn(&str, Option<&str>) -> bool) -> HubStatus {
    let mut own_names = HashSet::new();
    let mut other_names = HashSet::new();
    let mut keep = |name: String, is_own: bool| {
        if is_own { &mut own_names } else { &mut other_names }.insert(name);
        is_own
    };
    let names = names_in_troubles(&status.destinations);
    let mut destinations = Vec::new();
    for (destination, name) in status.destinations.into_iter().zip(names) {
        if keep(name, is_own(&destination.namespace, Some(&destination.name))) {
            destinations.push(destination);
        }
    }
    let mut orphaned_queues = status.orphaned_queues;
    orphaned_queues.retain(|orphan| keep(orphan.id.clone(), is_own(&orphan.namespace, None)));

    let mut troubles: Vec<Trouble> = Vec::new();
    for trouble in status.troubles {
        match trouble.destination.as_deref().filter(|name| *name != ENDPOINT) {
            // A Destination that is not in force may claim an id that is another team's.
            Some(name) if own_names.contains(name) && !other_names.contains(name) => troubles.push(trouble),
            Some(_) => {}
            None => troubles.extend(in_general_words(&trouble).filter(|general| !troubles.contains(general))),
        }
    }
    let mut narrowed = HubStatus {
        hub_name: status.hub_name,
        scoped: true,
        max_body_size: status.max_body_size,
        pool: None,
        endpoint_queue: EndpointStatus::default(),
        destinations,
        orphaned_queues,
        history: status.history.map(|history| HistoryStatus { bytes: None, capacity_bytes: None, ..history }),
        pods: Vec::new(),
        healthy: false,
        problems: Vec::new(),
        troubles,
    };
    sum_up(&mut narrowed);
    narrowed
}

/// A trouble of the whole hub without its names and figures, if it can hold up or lose a team's messages.
fn in_general_words(trouble: &Trouble) -> Option<Trouble> {
    let is_hold = trouble.destination.is_some() && (trouble.severity < Severity::Problem);
    let message = match trouble.severity {
        _ if Kind::NatsUnreadable.is(trouble) => "NATS cannot be read, so these are the last figures seen".into(),
        _ if is_hold => "the hub is holding messages that it has not routed yet".into(),
        Severity::Problem => format!("the hub has the problem {}, which may affect your destinations", trouble.kind),
        _ if Kind::IngestRefusing.is(trouble) => "the hub is refusing senders, who must try again".into(),
        _ if Kind::NotUnderstood.is(trouble) => {
            "some of the hub's pods cannot read its settings, and do no work".into()
        }
        Severity::Warning | Severity::Note => return None,
    };
    Some(Trouble {
        kind: trouble.kind.clone(),
        severity: trouble.severity,
        destination: None,
        message,
        cause: None,
        advice: "The hub's owners can see more.".into(),
        queue: None,
    })
}

#[cfg(test)]
mod tests {
    use waystation_api::DestinationStatus;
    use waystation_crds::resource::{OrphanedQueues, State};

    use super::*;

    fn hub(troubles: Vec<Trouble>) -> HubStatus {
        let named = |id: &str, namespace: &str, state| DestinationStatus {
            state,
            ..DestinationStatus::without_queues(id.into(), namespace.into(), "name".into())
        };
        HubStatus {
            destinations: vec![
                named("own", "a", Some(State::Online)),
                named("marker", "b", Some(State::Online)),
                named("contested", "b", Some(State::Online)),
                named("contested", "a", None),
            ],
            orphaned_queues: vec![OrphanedQueues {
                id: "marker-2".into(),
                namespace: "b".into(),
                ..Default::default()
            }],
            troubles,
            ..HubStatus::default()
        }
    }

    #[test]
    fn another_teams_troubles_are_neither_shown_nor_counted() {
        let troubles = vec![
            Kind::Offline.of(Some("marker"), "marker"),
            Kind::StreamDegraded.of(Some("contested"), "marker"),
            Kind::SenderRefused.of(None, "marker"),
        ];
        let status = narrow(hub(troubles), |namespace, _| namespace == "a");
        assert!(status.healthy && !serde_json::json!(status).to_string().contains("marker"));
        assert_eq!(status.destinations.len(), 2);
    }

    #[test]
    fn a_hub_that_takes_no_messages_is_not_healthy_for_a_team() {
        for kind in [Kind::IngestRefusing, Kind::NotUnderstood] {
            let status = narrow(hub(vec![kind.of(None, "marker")]), |namespace, _| namespace == "a");
            assert!(!status.healthy && !serde_json::json!(status).to_string().contains("marker"));
        }
    }

    #[test]
    fn a_problem_of_the_hub_is_shown_once_and_without_its_details() {
        let troubles = vec![
            Kind::NatsRefusing.of(None, "marker 1"),
            Kind::NatsRefusing.of(None, "marker 2"),
            Kind::ReleaseBlocked.of(Some(ENDPOINT), "marker"),
            Kind::DeadLetters.of(Some("own"), "it has 1 dead letter"),
        ];
        let status = narrow(hub(troubles), |namespace, _| namespace == "a");
        let kinds = Vec::from_iter(status.troubles.iter().map(|trouble| trouble.kind.as_str()));
        assert_eq!(kinds, ["NatsRefusing", "ReleaseBlocked", "DeadLetters"]);
        assert!(!status.healthy && status.problems.len() == 1);
        assert!(!serde_json::json!(status).to_string().contains("marker"));
    }
}
