//! Tells the hub's streams from those of other applications, with nothing to go by but their configs.

use std::collections::HashMap;

use waystation_message::ENDPOINT;

use crate::metadata::ID;

/// The metadata key that every bucket has. Its value is the bucket's purpose.
pub(crate) const BUCKET: &str = "waystation.dev/bucket";

/// What a hub keeps in a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// The bucket in which the pods say who they are, what they own and how it is doing.
    StateBucket,
    /// A queue, history, or another bucket.
    Other,
}

impl StreamKind {
    /// The kind of a stream, or nothing if it is another application's.
    ///
    /// A destination's queues and the buckets have metadata. The endpoint queue and history's streams do not, so they
    /// are known by the hub's `prefix`, which both their names and their subjects must have.
    pub fn of(prefix: &str, name: &str, subjects: &[String], metadata: &HashMap<String, String>) -> Option<Self> {
        if let Some(purpose) = metadata.get(BUCKET) {
            return Some(if purpose == "state" { Self::StateBucket } else { Self::Other });
        }
        if metadata.contains_key(ID) {
            return Some(Self::Other);
        }
        let start = match name.strip_prefix(prefix)? {
            "_endpoint" => format!("{prefix}.{ENDPOINT}."),
            "_history" => format!("{prefix}.history."),
            "_history_index" => format!("{prefix}.history-index"),
            _ => return None,
        };
        subjects.iter().any(|subject| subject.starts_with(&start)).then_some(Self::Other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_without_metadata_needs_both_the_name_and_the_subject_that_the_hub_gives_it() {
        let is_own = |name, subject: &str| StreamKind::of("WS", name, &[subject.into()], &HashMap::new()).is_some();
        assert!(is_own("WS_endpoint", "WS._endpoint.q.*"));
        assert!(is_own("WS_history", "WS.history.>"));
        assert!(is_own("WS_history_index", "WS.history-index"));
        assert!(!is_own("WS_history", "orders.>"));
        assert!(!is_own("ORDERS_history", "ORDERS.history.>"));
        assert!(!is_own("WS_orders_queue", "WS.orders.>"));
        assert!(!is_own("KV_WS_state", "$KV.WS_state.>"));
    }
}
