//! Any bytes open as an envelope, and it stores as itself.
#![no_main]

use waystation_message::{Envelope, Timestamp};

libfuzzer_sys::fuzz_target!(|stored: &[u8]| {
    let envelope = Envelope::decode(stored.to_vec().into(), Timestamp(0));
    _ = (envelope.sender(), envelope.idempotency_key(), envelope.target(), envelope.headers(), envelope.body());
    assert_eq!(envelope.encode().len(), envelope.size());
    assert_eq!(Envelope::decode(envelope.encode(), Timestamp(0)), envelope);
});
