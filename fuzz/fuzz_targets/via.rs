//! Nothing that a sender writes in `Via` changes how the hop before it counts.
#![no_main]

use http::header::VIA;
use http::{HeaderMap, HeaderValue};
use waystation_ingest::via::rounds;

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let count = |value: &[u8]| {
        HeaderValue::from_bytes(value).ok().map(|value| rounds(&HeaderMap::from_iter([(VIA, value)]), "hub"))
    };
    assert_eq!(count(&[b"1.1 hub, ", value].concat()), count(value).map(|rounds| rounds + 1));
});
