//! Any body can be split, and the items of a JSON array are the elements that a full parse finds.
#![no_main]

use serde_json::Value;
use waystation_routing::Split;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let split = |how: Split| how.items("/", &http::HeaderMap::new(), &body.to_vec().into());
    if let Ok(lines) = split(Split::Lines) {
        assert!(lines.bodies.iter().all(|line| !line.is_empty() && !line.contains(&b'\n')));
    }
    let items = split(Split::Array(String::new()));
    if let Ok(Value::Array(elements)) = serde_json::from_slice(body) {
        let parse = |item: &[u8]| serde_json::from_slice::<Value>(item).expect("an element is JSON");
        let items = items.expect("an array can be split").bodies;
        assert_eq!(Vec::from_iter(items.iter().map(|item| parse(item))), elements);
    }
    _ = split(Split::Array("/a/0".into()));
});
