//! The hub's three key-value buckets.

use waystation_jetstream::{Bucket, Nats};

/// The bucket that holds the published config.
pub fn config_bucket(nats: &Nats) -> Bucket {
    Bucket::new(nats, "config")
}

/// The bucket that holds the pods, the owners and their reports.
pub fn state_bucket(nats: &Nats) -> Bucket {
    Bucket::new(nats, "state")
}

/// The bucket that says which messages of unfinished packs are settled.
pub(crate) fn packs_bucket(nats: &Nats) -> Bucket {
    Bucket::new(nats, "packs")
}
