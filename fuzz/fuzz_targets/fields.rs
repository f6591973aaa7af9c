//! Any body can be routed, and a JSON one gives the same company as a full parse.
#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::routing::{Request, Router};

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let spec = json!({
        "url": "http://receiver.test",
        "include": [{"company": "a", "applications": ["b"]}, {"cel": "body.a.exists(x, x > 1) || query.q == body.b"}, {"cel": "true"}],
        "ordering": {"key": [{"json": "/a/0"}, {"form": "f"}, {"form": "f", "json": ""}, {"xml": "a/b"}]},
    });
    let spec = serde_json::from_value(spec).expect("the spec has the right shape");
    let destination = DestinationConfig::compile("n", "d", &spec, &Settings::default()).expect("the spec is valid");
    Router::new(&Settings::default(), vec![Arc::new(destination)])
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let headers = &http::HeaderMap::new();
    let fields = ROUTER.fields(Request { headers, target: "/?q=1", sender: "", body });
    assert_eq!(ROUTER.route(&fields).matches.len(), 1);
    let parsed = serde_json::from_slice::<Value>(body).unwrap_or_default();
    // A GUID, which is longer, comes back in its plain form.
    if let Some(company) = parsed["companyId"].as_str().filter(|id| (1..32).contains(&id.len())) {
        assert_eq!(fields.company(), Some(company));
    }
});
