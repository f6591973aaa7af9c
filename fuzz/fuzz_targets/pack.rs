//! Any bytes in a queue, compressed or not, come apart into messages within a bound, and none of the bytes is dropped.
#![no_main]

use waystation_message::compressed::{MAX_RATIO, compress, inflate, inflated_len};
use waystation_message::pack::unpack;
use waystation_message::{Envelope, Timestamp};

libfuzzer_sys::fuzz_target!(|stored: &[u8]| {
    let inflated = inflate(stored.to_vec().into());
    assert!(inflated.len() <= inflated_len(stored) && inflated_len(stored) <= stored.len() * MAX_RATIO);
    assert_eq!(inflate(compress(stored.to_vec().into(), stored.len() % 7)), inflated);

    let parts = unpack(stored.to_vec().into());
    let kept: usize = parts.iter().map(|(_, bytes)| bytes.len()).sum();
    let framing = if parts.len() > 1 { 1 + 4 * parts.len() } else { 0 };
    assert_eq!(kept + framing, inflated.len());
    for (_, bytes) in parts {
        Envelope::decode(bytes, Timestamp(0));
    }
});
