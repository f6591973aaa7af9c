//! Telling of a stream that has vanished, and noticing one that a pod made again while no operator was looking.

use std::collections::HashSet;

use waystation_cluster::Loss;
use waystation_jetstream::StreamInfo;
use waystation_message::Timestamp;
use waystation_queue::HubStream;

use super::job::Job;
use crate::reconcile::inventory::Inventory;
use crate::reconcile::store_check::CountedLoss;

/// The loss of a destination's stream, which held `messages` when it was last seen.
pub(super) fn stream_lost(id: &str, stream: &str, messages: Option<u64>, at: Timestamp) -> CountedLoss {
    let what = match messages {
        Some(0) | None => "whatever it held is lost".into(),
        Some(messages) => format!("the {messages} messages last seen in it, and any newer, are lost"),
    };
    let message = format!("the stream {stream} was found deleted at {at}: {what}");
    CountedLoss { loss: Loss { at, destination: Some(id.into()), message }, messages: messages.unwrap_or(0) }
}

/// Compares each stream that a pod creates on need with its resource's status, when this operator first sees it.
/// From then on the inventory notices when it is replaced.
#[derive(Default)]
pub(super) struct FirstSight {
    /// The streams that have been seen, or have been found absent.
    checked: HashSet<String>,
}

impl FirstSight {
    /// The losses that the streams which have not been checked before show.
    pub(super) fn losses(&mut self, jobs: &[Job], inventory: &Inventory, now: Timestamp) -> Vec<CountedLoss> {
        let mut earlier = std::mem::take(&mut self.checked);
        let mut losses = Vec::new();
        for job in jobs {
            for wanted in job.streams.iter().filter(|wanted| wanted.is_on_need) {
                let name = wanted.spec.stream.name();
                if let Some(name) = earlier.take(name) {
                    self.checked.insert(name);
                    continue;
                }
                let info = inventory.last_known(name);
                if info.is_none() && inventory.listing().leaderless.contains(name) {
                    continue;
                }
                if !job.is_new && info.is_some_and(|info| has_started_over(info, wanted.last_length)) {
                    losses.push(stream_lost(&job.id, name, wanted.last_length, now));
                }
                self.checked.insert(name.into());
            }
        }
        losses
    }
}

/// A stream that has once held some number of messages has used at least as many sequences.
fn has_started_over(info: &StreamInfo, last_length: Option<u64>) -> bool {
    info.was_made_on_need() && last_length.is_some_and(|length| info.last().sequence < length)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::fixtures::retry_queue;

    #[test]
    fn a_stream_with_fewer_sequences_than_its_last_length_has_started_over() {
        let info = retry_queue("a", 1, 4);
        let verdicts = [None, Some(0), Some(4), Some(5)].map(|length| has_started_over(&info, length));
        assert_eq!(verdicts, [false, false, false, true]);
    }
}
