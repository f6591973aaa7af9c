//! Whether a process compresses the records that it stores. Every process reads both kinds.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use waystation_jetstream::Nats;
use waystation_message::compressed::compress;

/// It starts as false, since a pod of release 0.2 takes a compressed record for unreadable.
#[derive(Default)]
struct IsAllowed(AtomicBool);

/// Tells all writers on this connection whether every pod can read compressed records.
pub fn allow_compression(nats: &Nats, is_allowed: bool) {
    nats.shared_state::<IsAllowed>().0.store(is_allowed, Ordering::Relaxed);
}

/// The form in which to store a record. One that is too large is left for NATS to refuse, so no record inflates to more
/// than `max_payload`. `tail_bytes` is as for [`compress`].
pub fn compress_if_allowed(nats: &Nats, record: Bytes, tail_bytes: usize) -> Bytes {
    let is_allowed = nats.shared_state::<IsAllowed>().0.load(Ordering::Relaxed);
    if is_allowed && record.len() <= nats.max_payload() { compress(record, tail_bytes) } else { record }
}
