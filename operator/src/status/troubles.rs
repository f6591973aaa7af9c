//! The troubles that the config, the streams and the pods' bulletins show, in the words that users see.

use std::time::Duration;

use waystation_api::{QueueUse, Trouble};
use waystation_cluster::trouble::{Kind as Seen, Shortage, Sighting};
use waystation_cluster::{SettingsOrigin, Snapshot};
use waystation_jetstream::StreamInfo;
use waystation_message::ENDPOINT;
use waystation_queue::Bound;
use waystation_telemetry::metrics::Dropped;

use super::bulletins::Reported;
use super::kind::{Kind, count};

pub(crate) const SETTINGS_DELETED: &str = "the settings were deleted, so the defaults apply, except that \
    ingest.senders, tenants, egress, history and deadLetterRetention keep their last values; \
    apply settings, even empty ones, to end this";

/// NATS counts as refusing for this long after its last refusal.
const REFUSAL_SHOWN_FOR: Duration = Duration::from_mins(1);
/// A pod repeats every second what it does not understand. One that has stopped doing so has been replaced.
const SILENT_POD: Duration = Duration::from_secs(5);

/// Refusals of senders that have no kind of their own are a trouble once they have gone on for this long.
const LASTING_REFUSAL: Duration = Duration::from_secs(2);

/// The troubles that the config itself records.
pub(super) fn in_config(snapshot: &Snapshot) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    if let Some(cause) = &snapshot.closed {
        troubles.push(Kind::IngestClosed.of(None, format!("ingest refuses every message: {cause}")));
    }
    if snapshot.settings_origin == SettingsOrigin::Deleted {
        troubles.push(Kind::SettingsDeleted.of(None, SETTINGS_DELETED));
    }
    for namespace in &snapshot.awaited_namespaces {
        let message =
            format!("every message is held until the namespace {namespace} can be read, or is no longer watched");
        troubles.push(Kind::ConfigNotInForce.of(None, message));
    }
    for loss in &snapshot.losses {
        troubles.push(match loss.destination.as_deref() {
            None => Kind::MessagesLost.of(None, &loss.message),
            id => {
                Kind::MessagesLost.caused("a queue has vanished from NATS, with any messages in it", id, &loss.message)
            }
        });
    }
    troubles
}

/// What is wrong with a stream that should exist. `info` is missing if NATS did not give its state.
pub(super) fn degraded_stream(id: Option<&str>, name: &str, info: Option<&StreamInfo>) -> Option<Trouble> {
    let fault = match info.map(StreamInfo::lost_replicas) {
        None => "has no leader or is missing, so its length is unknown".into(),
        Some(lost) if lost.is_empty() => return None,
        Some(mut lost) => {
            lost.sort_unstable();
            format!("has lost its replica on {}", lost.join(", "))
        }
    };
    Some(Kind::StreamDegraded.caused(format!("a stream {fault}"), id, format!("the stream {name} {fault}")))
}

/// Whether a queue has refused a sender lately, and still has no room for that message.
pub(super) fn is_full(id: &str, used: Option<QueueUse>, reported: &[Reported]) -> bool {
    let mut sightings = reported.iter().map(|reported| &reported.sighting);
    let refused = sightings.find(|sighting| sighting.kind == Seen::QueueFull && sighting.subject == id);
    let room = used.map(|used| used.capacity_bytes.saturating_sub(used.bytes));
    refused.and_then(shortage).zip(room).is_some_and(|(shortage, room)| room < shortage.bytes)
}

fn shortage(sighting: &Sighting) -> Option<Shortage> {
    serde_json::from_str(&sighting.detail).ok()
}

/// Which limit a full queue has met, and what would raise it.
fn advice_on_room(sighting: &Sighting) -> &'static str {
    match shortage(sighting).and_then(|shortage| shortage.bound) {
        Some(Bound::Size) if sighting.subject == ENDPOINT => "; it had reached endpointQueueSize: raise or unset that",
        Some(Bound::Size) => "; it had reached storage.queue: raise or unset that",
        Some(Bound::Tenant) => "; it had taken its share of its tenant's storage: have tenants[].storage raised",
        Some(Bound::Pool) => "; it had taken its share of the pool: purge a backlog, or give NATS more disk",
        Some(Bound::Server) => "; it had taken its share of one NATS server: purge a backlog, or give each more disk",
        Some(Bound::UnknownPool) => "; the pool's size is unknown, so it stopped growing: set storagePool",
        Some(Bound::Nats) => "; NATS had less room than the pool says: raise NATS's limit, or lower storagePool",
        None => "",
    }
}

/// Why copies were dropped, from the metric's `reason` label.
fn reason_for_drop(label: &str) -> &'static str {
    match label {
        _ if label == Dropped::NotDurable.label() => "the one attempt failed, and the destination is not durable",
        _ if label == Dropped::GaveUp.label() => "the hub gave up, and keeps no dead letters",
        _ if label == Dropped::FilterFailed.label() => "the filter could not decide, and no dead letters are kept",
        _ if label == Dropped::Expired.label() => "they were older than maxAge, and no dead letters are kept",
        _ => "the copies could not be stored",
    }
}

/// What NATS has refused, with its own reason.
pub(super) fn refusal(sighting: &Sighting) -> Option<Trouble> {
    let Sighting { subject, detail, .. } = sighting;
    let refused = match sighting.kind {
        Seen::WriteRefused => "writes to",
        Seen::PullRefused => "pulls from",
        _ => return None,
    };
    let cause = format!("NATS refuses {refused} a stream: {}", detail.replace(subject, "the stream"));
    Some(Kind::NatsRefusing.caused(cause, None, format!("NATS refuses {refused} the stream {subject}: {detail}")))
}

/// What a pod has reported, unless the config shows that it is over.
pub(super) fn from_pods(Reported { sighting, pods }: &Reported, snapshot: &Snapshot) -> Option<Trouble> {
    let Sighting { kind, subject, detail, age, lasted, .. } = sighting;
    let messages = count(sighting.count, "message");
    let id = Some(subject.as_str());
    // The cause says `messages` where the message has their number.
    let counted =
        |kind: Kind, id, words: &dyn Fn(&str) -> String| Some(kind.caused(words("messages"), id, words(&messages)));
    let has_queues = || snapshot.destinations.iter().any(|entry| entry.id().is_some_and(|id| id.as_str() == subject));
    match kind {
        Seen::QueueFull if subject == ENDPOINT || has_queues() => counted(Kind::QueueFull, id, &|messages| {
            format!("the queue was full, so ingest has refused {messages}{}", advice_on_room(sighting))
        }),
        Seen::Dropping if has_queues() => counted(Kind::Dropping, id, &|messages| {
            format!("the queue was full, and has dropped {messages}{}", advice_on_room(sighting))
        }),
        Seen::Dropped if has_queues() => counted(Kind::Dropping, id, &|messages| {
            format!("the hub has dropped {messages}: {}", reason_for_drop(detail))
        }),
        Seen::FilterFailed if has_queues() => counted(Kind::FilterFailing, id, &|messages| {
            format!("the filter could not decide on {messages}; the last error was {detail}")
        }),
        Seen::NoQueue if snapshot.queueless.iter().any(|queueless| queueless.id == *subject) => {
            counted(Kind::NoQueue, id, &|messages| format!("the Destination has no queues, and has missed {messages}"))
        }
        Seen::Unrecorded => Some(Kind::HistoryIncomplete.of(None, format!("history lacks some entries: {detail}"))),
        Seen::SenderRefused => {
            Some(Kind::SenderRefused.of(None, format!("ingest has refused {messages} from {subject}")))
        }
        Seen::Refused if *lasted >= LASTING_REFUSAL => {
            let kind = if subject.starts_with('5') { Kind::IngestRefusing } else { Kind::SenderRefused };
            Some(kind.of(None, format!("ingest has refused {messages} with {subject}, the last because {detail}")))
        }
        Seen::NotUnderstood if *age < SILENT_POD => {
            let pods = Vec::from_iter(pods.iter().map(String::as_str)).join(", ");
            let (id, what) = match subject.as_str() {
                "" => (None, "the settings, so nothing is accepted or sent"),
                _ => (id, "its config, so messages are only queued"),
            };
            Some(Kind::NotUnderstood.of(id, format!("{pods} cannot read {what}: {detail}; upgrade the pods")))
        }
        _ if *age < REFUSAL_SHOWN_FOR => refusal(sighting),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_of_any_kind_is_a_trouble_once_it_has_lasted() {
        let kind_after = |status: &str, seconds| {
            let sighting = Sighting {
                kind: Seen::Refused,
                subject: status.into(),
                detail: "it was too slow".into(),
                count: 9,
                series: 0,
                age: Duration::ZERO,
                lasted: Duration::from_secs(seconds),
            };
            from_pods(&Reported { sighting, pods: Default::default() }, &Snapshot::default())
                .map(|trouble| trouble.kind)
        };
        assert_eq!(kind_after("503 (unavailable)", 1), None);
        assert_eq!(kind_after("503 (unavailable)", 3).unwrap(), "IngestRefusing");
        assert_eq!(kind_after("408 (timeout)", 3).unwrap(), "SenderRefused");
    }

    #[test]
    fn a_queue_is_full_only_while_it_has_no_room_for_what_it_refused() {
        let sighting = Sighting {
            kind: Seen::QueueFull,
            subject: "d".into(),
            detail: Shortage { bytes: 100, bound: None }.detail(),
            count: 1,
            series: 0,
            age: Duration::ZERO,
            lasted: Duration::ZERO,
        };
        let reported = [Reported { sighting, pods: Default::default() }];
        let is_full =
            |id, bytes| is_full(id, Some(QueueUse { bytes, capacity_bytes: 1000, ..QueueUse::default() }), &reported);
        assert!(is_full("d", 901));
        assert!(!is_full("d", 900));
        assert!(!is_full("other", 1000));
    }
}
