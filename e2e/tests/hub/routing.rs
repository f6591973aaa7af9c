//! `include` and `exclude`.

use serde_json::json;
use waystation_e2e::data_hub::COMPANY;
use waystation_e2e::{Hub, Receiver};

use crate::support::routed;

#[tokio::test]
async fn a_message_goes_where_any_include_and_no_exclude_entry_is_met() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[
        receiver.destination("all", json!({"include": [{"all": true}]})),
        receiver.destination("none", json!({"include": [{"company": "acme"}], "exclude": [{"all": true}]})),
        receiver.destination("either", json!({"include": [{"company": "acme"}, {"company": "globex"}]})),
        receiver.destination("apps", json!({"include": [{"company": "acme", "applications": ["web", "beta"]}]})),
        receiver.destination(
            "stable",
            json!({"include": [{"company": "acme"}], "exclude": [{"company": "acme", "applications": ["beta"]}]}),
        ),
        receiver.destination("others", json!({"exclude": [{"company": "acme"}, {"company": "globex"}]})),
        receiver.destination("twice", json!({"include": [{"company": "globex"}, {"cel": "company == 'globex'"}]})),
    ])
    .await;

    let cases: [(&[(&str, &str)], &str); 8] = [
        (&[], "all others"),
        (&[("x-ri-cid", "acme")], "all either stable"),
        (&[("x-ri-cid", "acme"), ("x-ri-aid", "web")], "all apps either stable"),
        (&[("x-ri-cid", "acme"), ("x-ri-aid", "beta")], "all apps either"),
        (&[("x-ri-cid", "acme"), ("x-ri-aid", "Beta")], "all either stable"),
        (&[("x-ri-cid", "globex"), ("x-ri-aid", "beta")], "all either twice"),
        (&[("x-ri-cid", "ACME")], "all others"),
        (&[("x-ri-aid", "web")], "all others"),
    ];
    for (headers, expected) in cases {
        assert_eq!(routed(&receiver, hub.sender().post_with(headers, "x").await).await, expected, "{headers:?}");
    }
}

#[tokio::test]
async fn a_guid_matches_in_every_form_and_letter_case() {
    let forms = [
        "c0ffee00aaaa4bbb8cccddddeeeeffff",
        COMPANY,
        "{C0FFEE00-AAAA-4BBB-8CCC-DDDDEEEEFFFF}",
        "(c0ffee00-AAAA-4bbb-8CCC-ddddeeeeffff)",
        "{0xc0ffee00,0xaaaa,0x4bbb,{0x8c,0xcc,0xdd,0xdd,0xee,0xee,0xff,0xff}}",
    ];
    let receiver = Receiver::start().await;
    let by_form =
        |(name, form)| receiver.destination(name, json!({"include": [{"company": form, "applications": [form]}]}));
    let hub = Hub::run(&Vec::from_iter(["n", "d", "b", "p", "x"].into_iter().zip(forms).map(by_form))).await;
    let from = async |id: &str| {
        routed(&receiver, hub.sender().post_with(&[("x-ri-cid", id), ("x-ri-aid", id)], "x").await).await
    };

    for form in forms {
        assert_eq!(from(form).await, "b d n p x", "{form}");
        assert_eq!(from(&form.to_uppercase()).await, "b d n p x", "{form}");
    }
    assert_eq!(from("c0ffee00-aaaa-4bbb-8ccc-ddddeeeefffe").await, "");
    assert_eq!(from("{c0ffee00-aaaa-4bbb-8ccc-ddddeeeeffff)").await, "");
}

#[tokio::test]
async fn cel_sees_the_headers_the_path_the_query_the_body_and_the_ids() {
    let receiver = Receiver::start().await;
    let when = |name, cel| receiver.destination(name, json!({"include": [{"cel": cel}]}));
    let hub = Hub::run(&[
        when("header", "headers['x-event'] == 'push'"),
        when("path", "path.startsWith('/orders/')"),
        when("query", "query['region'] == 'eu west'"),
        when("body", "body.total > 100 && body.items.exists(item, item.sku == 'A1')"),
        when("ids", "company == 'acme' && application == 'web'"),
        receiver.destination("not-tests", json!({"exclude": [{"cel": "body.test == true"}]})),
    ])
    .await;
    let post = async |path, headers: &[(&str, &str)], body: &'static str| {
        routed(&receiver, hub.sender().post_to(path, headers, body).await).await
    };

    assert_eq!(post("/", &[("X-Event", "push")], "x").await, "header not-tests");
    assert_eq!(post("/orders/7?region=eu%20west", &[("X-Event", "pull")], "x").await, "not-tests path query");
    assert_eq!(post("/", &[], r#"{"total": 100.5, "items": [{"sku": "A1"}], "test": true}"#).await, "body");
    assert_eq!(post("/", &[], r#"{"total": 101, "items": [{"sku": "A1"}], "test": false}"#).await, "body not-tests");
    assert_eq!(post("/", &[], r#"{"total": 100, "items": [{"sku": "A1"}], "test": true}"#).await, "");
    assert_eq!(post("/", &[], r#"{"companyId": "acme", "app": {"id": "web"}}"#).await, "ids not-tests");
}

#[tokio::test]
async fn a_missing_key_is_no_match_and_no_error() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[
        receiver.destination("fragile", json!({"include": [{"cel": "body.a.b == 1"}]})),
        receiver.destination("fallback", json!({"include": [{"cel": "body.a.b == 1"}, {"cel": "path == '/'"}]})),
    ])
    .await;

    assert_eq!(routed(&receiver, hub.sender().post(r#"{"a": {"b": 1}}"#).await).await, "fallback fragile");
    assert_eq!(routed(&receiver, hub.sender().post(r#"{"c": 1}"#).await).await, "fallback");
    assert_eq!(routed(&receiver, hub.sender().post("not JSON").await).await, "fallback");
    assert_eq!(hub.metrics().await.count("filter_errors_total", &[]), 0);
}
