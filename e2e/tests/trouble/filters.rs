//! Filters that fail on messages.

use serde_json::json;
use waystation_e2e::{Kubernetes, Namespace, Receiver, assert_mentions};

use crate::support::status_without_problems;

#[tokio::test]
async fn a_failing_filter_is_a_warning_and_a_missing_key_is_nothing() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let including = |name: &str, cel: &str| receiver.destination(name, json!({"include": [{"cel": cel}]}));
    let manifests = [including("failing", "int(body.amount) > 10"), including("hopeful", "body.coupon == 'spring'")];
    let hub = namespace.hub().start(&manifests).await;

    for _ in 0..17 {
        assert_eq!(hub.sender().post(r#"{"amount": "private text"}"#).await.accepted()["destinations"], 1);
    }

    let failing = hub.wait_for_trouble("FilterFailing", &["17 ", "int"]).await;
    assert_eq!(failing["destination"], "failing");
    assert_eq!(failing["severity"], "warning");
    let text = status_without_problems(&hub).await;
    assert_mentions(&text, &["Warning: "]);
    assert!(!text.contains("coupon"), "status shows a missing key: {text}");
    assert!(!text.contains("private text"), "status quotes a message: {text}");

    namespace.wait_for_event("failing", "FilterFailing").await;
    namespace.wait_until_degraded("destination/failing", "FilterFailing").await;
    hub.wait_for_trouble_gauge("failing", "FilterFailing").await;
    assert_eq!(hub.metrics().await.get("trouble", &[("destination", "hopeful")]), None);
    assert_ne!(Kubernetes::condition(&namespace.get("destination/hopeful").await, "Degraded")["status"], "True");
    assert_eq!(hub.metrics().await.count("filter_errors_total", &[("destination", "hopeful")]), 0);
    namespace.wait_for_queues("failing", [0, 0, 17]).await;
}
