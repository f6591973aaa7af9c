//! Any body can be routed, and a JSON one gives the same company as a full parse.
#![no_main]

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use waystation_crds::config::{self, DestinationConfig, Settings};
use waystation_routing::budget::Allowance;
use waystation_routing::{Request, Router};

/// Each of these leads to another decoder.
const CLAIMS: [(http::HeaderName, &str); 3] = [
    (http::header::CONTENT_TYPE, "multipart/form-data; boundary=b"),
    (http::header::CONTENT_TYPE, "application/x-www-form-urlencoded; charset=shift_jis"),
    (http::header::CONTENT_ENCODING, "br"),
];

static ROUTER: LazyLock<Router> = LazyLock::new(|| {
    let spec = json!({
        "url": "http://receiver.test",
        "include": [
            {"company": "a", "applications": ["b"]},
            {"cel": "body.a.exists(x, x > 1) || query.q == body.b || form.f == ce.type"},
            {"cel": "true"},
        ],
        "ordering": {"key": [{"json": "/a/0"}, {"form": "f"}, {"form": "f", "json": ""}, {"xml": "a/b"}, {"cel": "body.k"}]},
    });
    let spec = serde_json::from_value(spec).expect("the spec has the right shape");
    let destination = DestinationConfig::compile("n", "d", &spec, &Settings::default()).expect("the spec is valid");
    config::router(&Settings::default(), &[Arc::new(destination)])
});

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for (name, value) in CLAIMS {
        let headers = &http::HeaderMap::from_iter([(name, http::HeaderValue::from_static(value))]);
        let fields = ROUTER.fields(Request { method: "POST", headers, target: "/?q=1", sender: "", body });
        ROUTER.route(&fields, &Allowance::until(&|| false)).expect("nothing cancels it");
    }
    let headers = &http::HeaderMap::new();
    let fields = ROUTER.fields(Request { method: "POST", headers, target: "/?q=1", sender: "", body });
    let routing = ROUTER.route(&fields, &Allowance::until(&|| false)).expect("nothing cancels it");
    assert_eq!(routing.matches.len(), 1);
    let parsed = serde_json::from_slice::<Value>(body).unwrap_or_default();
    // A GUID, which is longer, comes back in its plain form.
    if let Some(company) = parsed["companyId"].as_str().filter(|id| (1..32).contains(&id.len())) {
        assert_eq!(fields.company(), Ok(Some(company)));
    }
});
