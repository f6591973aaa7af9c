//! An answer of the `_bulk` API gives a verdict for each item that was sent, or for none.
#![no_main]

#[path = "../../dispatcher/src/http/bulk.rs"]
mod answers;

libfuzzer_sys::fuzz_target!(|answer: &str| {
    for count in 1..=3 {
        if let Ok(items) = answers::read(answer, count) {
            assert_eq!(items.len(), count);
        }
    }
});
