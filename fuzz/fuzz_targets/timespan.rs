//! Whatever parses as a time span is in range, and parses again as it is written out.
#![no_main]

use waystation_crds::{size, timespan};

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = size::parse(text);
    if let Ok(span) = timespan::parse(text) {
        assert!(span <= timespan::MAX);
        assert_eq!(timespan::parse(&timespan::format(span)), Ok(span));
    }
});
