//! The one judgement of health. `status`, conditions, Events, the gauge and the console all show what this concludes.

use std::cmp::Reverse;
use std::collections::HashMap;

use waystation_api::{Action, DestinationStatus, HubStatus, Severity, Trouble, TroubleGroup};
use waystation_message::{ENDPOINT, Role};

use super::delivery::MAX_LAG;
use super::kind::{Kind, count};
use crate::finding::{Reason, Verdict, Verdicts};

/// Completes a status that has its figures and the troubles that were found in them.
pub(crate) fn conclude(status: &mut HubStatus, verdicts: Verdicts) {
    let places: HashMap<_, _> =
        status.destinations.iter().zip(0..).map(|(known, place)| (known.id.clone(), place)).collect();
    for verdict in verdicts.destinations {
        add_verdict(&mut status.destinations, places.get(&verdict.id).copied(), verdict);
    }
    let mut troubles = std::mem::take(&mut status.troubles);
    troubles.extend(verdicts.problems.iter().map(|problem| Kind::ConfigNotInForce.of(None, problem)));
    let names = names_in_troubles(&status.destinations);
    troubles
        .extend(status.destinations.iter().zip(&names).filter_map(|(destination, name)| not_ready(destination, name)));
    troubles.extend(held(status));
    for orphan in &status.orphaned_queues {
        let messages = count((orphan.queued + orphan.retrying + orphan.dead_letters).unsigned_abs(), "message");
        let message = format!("it has no Destination any more, and its queues hold {messages}");
        troubles.push(Kind::Orphaned.caused(
            "queues hold messages, and have no Destination",
            Some(&orphan.id),
            message,
        ));
    }
    troubles.sort_by_key(|trouble| Reverse(trouble.severity));

    let mut of_destination = HashMap::<_, Vec<&Trouble>>::new();
    for trouble in &troubles {
        of_destination.entry(trouble.destination.as_deref()).or_default().push(trouble);
    }
    let is_up_to_date = !troubles.iter().any(|trouble| Kind::NatsUnreadable.is(trouble));
    for (destination, name) in status.destinations.iter_mut().zip(&names) {
        let own = of_destination.remove(&Some(name.as_str())).unwrap_or_default();
        destination.severity = own.first().map(|worst| worst.severity);
        for trouble in own {
            if !destination.troubles.contains(&trouble.kind) {
                destination.troubles.push(trouble.kind.clone());
            }
        }
        destination.healthy =
            is_up_to_date && destination.owner.is_some() && destination.severity < Some(Severity::Warning);
    }
    status.troubles = troubles;
    sum_up(status);
}

/// Says what a status's troubles come to.
pub(super) fn sum_up(status: &mut HubStatus) {
    let problems = status.troubles.iter().filter(|trouble| trouble.severity == Severity::Problem);
    status.problems = TroubleGroup::all(problems).iter().map(ToString::to_string).collect();
    status.healthy = status.troubles.iter().all(|trouble| trouble.severity == Severity::Note);
}

/// The troubles of a hub that lacks every pod of a role.
pub(super) fn missing_pods(is_running: impl Fn(Role) -> bool) -> impl Iterator<Item = Trouble> {
    let effects = [
        (Role::Ingest, Kind::NoIngest, "no message is accepted"),
        (Role::Dispatcher, Kind::NoDispatcher, "nothing is delivered"),
    ];
    let missing = effects.into_iter().filter(move |(role, ..)| !is_running(*role));
    missing.map(|(role, kind, effect)| kind.of(None, format!("no {} pod is running, so {effect}", role.label())))
}

/// What stands for each destination in a trouble. One whose id another has taken goes by its namespace and name.
pub(super) fn names_in_troubles(destinations: &[DestinationStatus]) -> Vec<String> {
    let is_taken = |destination: &DestinationStatus| {
        [Reason::DuplicateId, Reason::QueuesOwnedElsewhere].iter().any(|reason| destination.reason == reason.label())
    };
    let name = |destination: &DestinationStatus| match destination.state {
        None if is_taken(destination) => format!("{}/{}", destination.namespace, destination.name),
        _ => destination.id.clone(),
    };
    destinations.iter().map(name).collect()
}

/// `place` is that of the destination which has queues under the verdict's id.
fn add_verdict(destinations: &mut Vec<DestinationStatus>, place: Option<usize>, verdict: Verdict) {
    let Verdict { namespace, name, id, reason, message } = verdict;
    let is_same = |&place: &usize| destinations[place].name == name && destinations[place].namespace == namespace;
    let ready = reason == Reason::Ready.label();
    let draining = Reason::Draining.label();
    // A verdict can be a moment older than the queues, which alone say whether a destination is draining or gone.
    let destination = match place.filter(is_same) {
        _ if reason == draining => return,
        Some(place) if destinations[place].reason == draining => return,
        None if ready => return,
        Some(place) => &mut destinations[place],
        None => destinations.push_mut(DestinationStatus {
            refuses: vec![Action::Retry, Action::Replay, Action::Resend, Action::Cancel],
            ..DestinationStatus::without_queues(id, namespace, name)
        }),
    };
    destination.ready = ready;
    destination.reason = reason;
    destination.message = message;
}

fn not_ready(destination: &DestinationStatus, name: &str) -> Option<Trouble> {
    let DestinationStatus { ready, reason, message, .. } = destination;
    if *ready {
        return None;
    }
    if *reason == Reason::Draining.label() {
        return Some(Kind::Draining.caused("a deletion waits for messages", Some(name), message));
    }
    // Every edit passes through `Progressing`, and a new resource has no reason until the operator has written one.
    if reason.is_empty() || *reason == Reason::Progressing.label() {
        let cause = "its spec is being put in force";
        let trouble = Kind::NotReady.caused(cause, Some(name), if message.is_empty() { cause } else { message });
        return Some(Trouble { severity: Severity::Note, ..trouble });
    }
    Some(Kind::NotReady.of(Some(name), format!("it is not ready ({reason}): {message}")))
}

fn held(status: &HubStatus) -> Option<Trouble> {
    let endpoint = &status.endpoint_queue;
    let held = count(endpoint.held.filter(|held| *held > 0)?, "message");
    match &endpoint.release_blocked_by {
        Some(id) => {
            Some(Kind::ReleaseBlocked.of(Some(ENDPOINT), format!("the full queue of {id} stops the release of {held}")))
        }
        None if endpoint.holding => Some(Kind::Held.of(Some(ENDPOINT), format!("the hub is holding {held}"))),
        None => {
            let message = format!("the release is not done: it has {held} left, the oldest held for over a minute");
            (endpoint.oldest_age_seconds? > MAX_LAG.as_secs()).then(|| Kind::Lagging.of(Some(ENDPOINT), message))
        }
    }
}

#[cfg(test)]
mod tests {
    use waystation_crds::resource::State;

    use super::*;

    fn billing() -> DestinationStatus {
        let known = DestinationStatus::without_queues("billing".into(), "hub".into(), "billing".into());
        DestinationStatus { state: Some(State::Online), ready: true, owner: Some("dispatcher-0".into()), ..known }
    }

    #[test]
    fn problems_come_first_and_no_destination_is_healthy_by_old_figures() {
        let troubles = vec![Kind::SenderRefused.of(None, "refused"), Kind::NatsUnreadable.of(None, "unreadable")];
        let mut status = HubStatus { destinations: vec![billing()], troubles, ..HubStatus::default() };
        conclude(&mut status, Verdicts::default());
        assert_eq!(Vec::from_iter(status.troubles.iter().map(|trouble| &trouble.message)), ["unreadable", "refused"]);
        assert_eq!(status.problems, ["unreadable"]);
        assert!(!status.healthy && !status.destinations[0].healthy);
    }

    #[test]
    fn a_release_that_does_not_end_is_not_healthy() {
        for (seconds, healthy) in [(5, true), (61, false)] {
            let mut status = HubStatus::default();
            status.endpoint_queue.held = Some(3);
            status.endpoint_queue.oldest_age_seconds = Some(seconds);
            conclude(&mut status, Verdicts::default());
            assert_eq!(status.healthy, healthy);
        }
    }

    #[test]
    fn a_destination_whose_id_is_taken_does_not_make_the_holder_unwell() {
        let second = Verdict {
            namespace: "team".into(),
            name: "second".into(),
            id: "billing".into(),
            reason: Reason::DuplicateId.label(),
            message: "the id is taken".into(),
        };
        let mut status = HubStatus { destinations: vec![billing()], ..HubStatus::default() };
        conclude(&mut status, Verdicts { destinations: vec![second], problems: Vec::new() });
        assert_eq!(Vec::from_iter(status.destinations.iter().map(|destination| destination.healthy)), [true, false]);
        assert_eq!(status.troubles[0].to_string(), "team/second: it is not ready (DuplicateId): the id is taken");
    }
}
