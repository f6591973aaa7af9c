//! Any body can be routed, and a JSON one gives the same company as a full parse.
#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use waystation_crds::config::{self, DestinationConfig, Settings};
use waystation_routing::budget::Allowance;
use waystation_routing::{Request, Router};

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let spec = json!({
        "url": "http://receiver.test",
        "include": [
            {"company": "a", "applications": ["b"]},
            {"cel": "body.a.exists(x, x > 1) || query.q == body.b || form.f == ce.type"},
            {"cel": "true"},
        ],
        "ordering": {"key": [{"json": "/a/0"}, {"form": "f"}, {"form": "f", "json": ""}, {"xml": "a/b"}]},
    });
    let spec = serde_json::from_value(spec).expect("the spec has the right shape");
    let destination = DestinationConfig::compile("n", "d", &spec, &Settings::default()).expect("the spec is valid");
    config::router(&Settings::default(), &[Arc::new(destination)])
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let headers = &http::HeaderMap::new();
    let fields = ROUTER.fields(Request { method: "POST", headers, target: "/?q=1", sender: "", body });
    let routing = ROUTER.route(&fields, &Allowance::until(&|| false)).expect("nothing cancels it");
    assert_eq!(routing.matches.len(), 1);
    let parsed = serde_json::from_slice::<Value>(body).unwrap_or_default();
    // A GUID, which is longer, comes back in its plain form.
    if let Some(company) = parsed["companyId"].as_str().filter(|id| (1..32).contains(&id.len())) {
        assert_eq!(fields.company(), Some(company));
    }
});
