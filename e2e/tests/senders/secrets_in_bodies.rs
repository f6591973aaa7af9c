//! The providers whose proof is inside the body.

use serde_json::json;

use crate::support::{assert_delivered, now, recipes, secret_of, sign, start};

#[tokio::test]
async fn mailguns_signature_is_checked_and_goes_no_further() {
    let (hub, receiver) = start(recipes(&["mailgun"])).await;
    let time = now();
    let event = |own: &str, parent: &str| {
        format!(
            r#"{{"signature": {{"parent-signature": "{parent}", "token": "t", "timestamp": "{time}", "signature": "{own}"}},
                "event-data": {{"id": "e1", "size": 12345678901234567890.10}}}}"#
        )
    };
    let [right, wrong] = ["mailgun", "other"].map(|signer| hex::encode(sign(signer, &format!("{time}t"))));
    let post = async |body: String| hub.sender().post_to("/mailgun", &[], body).await;

    post(event(&wrong, &wrong)).await.refused(401);
    post("{}".into()).await.refused(401);
    assert_eq!(post(event(&right, &wrong)).await.status, 200);
    assert_eq!(post(event(&wrong, &right)).await.json()["duplicate"], true);

    assert_delivered(&hub, &receiver, &["mailgun"]).await;
    assert_eq!(receiver.requests()[0].text(), event("[redacted]", "[redacted]"));
}

#[tokio::test]
async fn every_item_from_microsoft_graph_needs_the_secret_and_none_keeps_it() {
    let (hub, receiver) = start(recipes(&["graph"])).await;
    let secret = secret_of("graph");
    let items =
        |states: &[&str]| json!({"value": Vec::from_iter(states.iter().map(|state| json!({"clientState": state})))});
    let post = async |target, body: String| hub.sender().post_to(target, &[], body).await;

    let echo = post("/graph?validationToken=Validation%3a+%3Cb%3E", String::new()).await;
    assert_eq!((echo.status, &*echo.body), (200, &b"Validation: <b>"[..]));
    assert_eq!(echo.header("content-type"), Some("text/plain; charset=utf-8"));
    for wrong in [items(&[]), items(&[&secret, "guess"]), json!({"value": [{"clientState": secret}, {}]})] {
        post("/graph?validationToken=x", wrong.to_string()).await.refused(401);
    }
    let escaped = items(&[&secret, &secret]).to_string().replacen("SECRET", r"\u0053ECRET", 1);
    assert_eq!(post("/graph", escaped).await.status, 202);

    assert_delivered(&hub, &receiver, &["graph"; 2]).await;
    assert!(receiver.requests().iter().all(|request| request.text() == r#"{"clientState":"[redacted]"}"#));
}
