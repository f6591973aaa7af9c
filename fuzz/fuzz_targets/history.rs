//! Any bytes open as a record of history and make a story, and each entry in them stores as itself.
#![no_main]

use waystation_history::{RawStory, entries};

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    let record = [&[1], frames].concat();
    _ = RawStory::from_record(&record).read();
    let mut again = vec![1];
    for entry in entries(&record) {
        entry.write(&mut again);
    }
    assert!(entries(&again).eq(entries(&record)));
});
