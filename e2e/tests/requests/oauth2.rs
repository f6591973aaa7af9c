//! `auth.oauth2`, against a token endpoint of the tests' own.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::Duration;

use serde_json::json;
use waystation_e2e::{Authority, Hub, Receiver, Reply, eventually, free_address, merge, secret, settings};

use crate::issuer::{CLIENT_ID, CLIENT_SECRET, Grant, Issuer};
use crate::support::{reference, wait_for_failure};

async fn guarded_by(issuer: &Issuer) -> Receiver {
    let api = Receiver::start().await;
    issuer.guard(&api);
    api
}

fn pairs(pairs: &[(&str, &str)]) -> Vec<(String, String)> {
    pairs.iter().map(|(name, value)| ((*name).into(), (*value).into())).collect()
}

#[tokio::test]
async fn one_token_serves_every_request_and_outlives_the_connections() {
    let issuer = Issuer::start().await;
    let api = guarded_by(&issuer).await;
    let client = json!({"scopes": ["read", "write"], "params": {"audience": "https://api.test"}});
    // The worker opens new connections after every ten attempts.
    let spec = merge(issuer.spec(client), json!({"dispatcher": {"recycleCount": 10}}));
    let hub = Hub::separate(&[api.destination("api", spec), secret("client", CLIENT_SECRET)]).await;

    hub.sender().post_many(100, |number| number.to_string()).await;

    api.wait_for_bodies(0..100).await;
    assert_eq!(api.count(), 100);
    let form =
        pairs(&[("grant_type", "client_credentials"), ("scope", "read write"), ("audience", "https://api.test")]);
    let basic = Some((CLIENT_ID.into(), CLIENT_SECRET.into()));
    assert_eq!(Vec::from_iter(issuer.endpoint.requests().iter().map(Grant::of)), [Grant { basic, form }]);
}

#[tokio::test]
async fn the_secret_can_go_in_the_body_to_an_endpoint_with_a_private_certificate() {
    let authority = Authority::generate();
    let endpoint = Receiver::start_tls(&authority.issue_for_loopback(), None).await;
    let issuer = Issuer::on(endpoint, CLIENT_SECRET, Duration::from_hours(1));
    let api = guarded_by(&issuer).await;
    let spec = merge(issuer.spec(json!({"style": "Body"})), json!({"tls": {"caRef": reference("ca")}}));
    let hub =
        Hub::run(&[api.destination("api", spec), secret("client", CLIENT_SECRET), secret("ca", &authority.pem())])
            .await;

    hub.sender().post("one").await.accepted();

    api.wait_for_bodies(["one"]).await;
    let form =
        pairs(&[("grant_type", "client_credentials"), ("client_id", CLIENT_ID), ("client_secret", CLIENT_SECRET)]);
    assert_eq!(Grant::of(&issuer.endpoint.requests()[0]), Grant { basic: None, form });
}

#[tokio::test]
async fn a_token_is_renewed_without_waiting_for_a_401() {
    let issuer = Issuer::on(Receiver::start().await, CLIENT_SECRET, Duration::from_secs(1));
    // This API never refuses, so only a token's age can lead to the next.
    let api = Receiver::start().await;
    let hub = Hub::run(&[api.destination("api", issuer.spec(json!({}))), secret("client", CLIENT_SECRET)]).await;

    // A token may expire before any request has used it, so their numbers can have gaps.
    eventually("a third token is in use", async || {
        hub.sender().post("steady").await.accepted();
        let requests = api.requests();
        BTreeSet::from_iter(requests.iter().filter_map(|request| request.header("authorization"))).len() >= 3
    })
    .await;
}

#[tokio::test]
async fn a_revoked_token_costs_no_attempt_and_a_second_401_is_an_error() {
    let issuer = Issuer::start().await;
    let api = guarded_by(&issuer).await;
    let spec = merge(issuer.spec(json!({})), json!({"finalStatuses": [401]}));
    let hub = Hub::run(&[api.destination("api", spec), secret("client", CLIENT_SECRET)]).await;
    hub.sender().post("first").await.accepted();
    api.wait_for_bodies(["first"]).await;

    issuer.revoke_all();
    hub.sender().post_many(20, |number| number.to_string()).await;

    api.wait_for_bodies(0..20).await;
    assert_eq!(issuer.endpoint.count(), 2);
    assert!(api.requests().iter().all(|request| request.attempt() == 1));
    hub.wait_for_queues("api", [0, 0, 0]).await;

    api.clear();
    api.answer(|request| Reply::status(401).body(format!("no: {}", request.header("authorization").unwrap())));
    hub.sender().post("refused").await.accepted();

    hub.wait_for_queues("api", [0, 0, 1]).await;
    assert_eq!(api.count(), 2);
    wait_for_failure(&hub, "api", "no: Bearer [redacted]").await;
}

#[tokio::test]
async fn a_failing_token_endpoint_makes_the_destination_offline_and_loses_nothing() {
    let issuer = Issuer::start().await;
    let api = guarded_by(&issuer).await;
    let with_secret = |value| {
        let strict = json!({"errorGiveup": 0, "finalStatuses": [401]});
        let in_body = merge(issuer.spec(json!({"style": "Body"})), strict.clone());
        let in_header = merge(issuer.spec(json!({})), strict);
        [api.destination("header", in_header), api.destination("body", in_body), secret("client", value)]
    };
    let builder = Hub::builder().flags("all", &["--log-level=trace"]).flags("dispatcher", &["--delivery-log"]);
    let hub = builder.start(&with_secret("m4rk3r wrong")).await;

    hub.sender().post("waiting").await.accepted();

    for id in ["header", "body"] {
        wait_for_failure(&hub, id, r#"no OAuth2 token: tokenUrl answered 401: {"error":"invalid_client""#).await;
        assert_eq!(hub.wait_for_state(id, "Offline").await["queued"], 1);
    }
    let basic = issuer.endpoint.requests().iter().find_map(|request| request.header("authorization").map(String::from));
    let shown = hub.status().await.to_string() + &hub.logs();
    assert!(!shown.contains("m4rk3r") && !shown.contains(&basic.unwrap()), "{shown}");
    assert_eq!(api.count(), 0);

    hub.write(&with_secret(CLIENT_SECRET)).await;
    api.wait_for(2).await;
    assert_eq!(api.successes(), 2);
}

#[tokio::test]
async fn each_fault_of_a_token_endpoint_is_named() {
    let elsewhere = Receiver::start().await;
    let faults = [
        ("page", Reply::ok().body("<html>Sign in</html>"), "is not JSON with an access_token"),
        ("endless", Reply::ok().endless_body(), "is larger than 64 KiB"),
        ("silent", Reply::hang(), "tokenUrl: timeout: no answer within 2s"),
        ("moved", Reply::status(307).header("Location", &elsewhere.url()), "which is not followed"),
    ];
    let issuer = Issuer::start().await;
    let replies = faults.clone();
    issuer
        .endpoint
        .answer(move |request| replies.iter().find(|fault| request.target[1..] == *fault.0).unwrap().1.clone());
    let mut manifests = vec![secret("client", CLIENT_SECRET)];
    for (id, ..) in &faults {
        let spec = issuer.spec(json!({"tokenUrl": format!("{}/{id}", issuer.endpoint.url())}));
        manifests.push(elsewhere.destination(id, merge(spec, json!({"timeout": "2s"}))));
    }
    let hub = Hub::run(&manifests).await;

    hub.sender().post("waiting").await.accepted();

    for (id, _, cause) in faults {
        assert_eq!(wait_for_failure(&hub, id, cause).await["lastFailure"]["result"], "offline");
    }
    assert_eq!(elsewhere.count(), 0);
}

#[tokio::test]
async fn the_token_url_obeys_the_egress_rules() {
    let issuer = Issuer::start().await;
    let api = Receiver::start_on(SocketAddr::from(([127, 0, 0, 2], free_address().port()))).await;
    let by_name = json!({"tokenUrl": format!("http://localhost:{}/", issuer.endpoint.address().port())});
    let hub = Hub::run(&[
        settings(json!({"egress": {"deny": ["127.0.0.1/32", "::1/128"]}})),
        api.destination("literal", issuer.spec(json!({}))),
        api.destination("name", issuer.spec(by_name)),
        secret("client", CLIENT_SECRET),
    ])
    .await;

    hub.sender().post("waiting").await.accepted();

    for id in ["literal", "name"] {
        let cause = wait_for_failure(&hub, id, "no OAuth2 token: tokenUrl").await["lastFailure"].to_string();
        assert!(cause.contains("127.0.0.1/32") || cause.contains("::1/128"), "{cause}");
    }
    assert_eq!(issuer.endpoint.connections() + api.connections(), 0);
}

#[tokio::test]
async fn delivery_goes_on_with_a_valid_token_while_its_renewal_fails_or_hangs() {
    let goes_on = async |fault: Reply| {
        // The token is due for renewal after 15 s, and is used until 18 s.
        let issuer = Issuer::on(Receiver::start().await, CLIENT_SECRET, Duration::from_secs(20));
        let api = guarded_by(&issuer).await;
        let hub = Hub::run(&[api.destination("api", issuer.spec(json!({}))), secret("client", CLIENT_SECRET)]).await;
        hub.sender().post("first").await.accepted();
        let issued_at = issuer.endpoint.wait_for(1).await[0].at;
        issuer.endpoint.answer(move |_| fault.clone());

        tokio::time::sleep_until((issued_at + Duration::from_secs(15)).into()).await;
        hub.sender().post("begins the renewal").await.accepted();
        issuer.endpoint.wait_for(2).await;
        hub.sender().post("follows it").await.accepted();

        api.wait_for_bodies(["begins the renewal", "follows it"]).await;
        assert_eq!(hub.metrics().await.count("delivery_attempts_total", &[("result", "offline")]), 0);
    };
    tokio::join!(goes_on(Reply::status(503)), goes_on(Reply::hang()));
}

#[tokio::test]
async fn a_token_endpoint_may_compress_its_answers() {
    let issuer = Issuer::start().await;
    issuer.endpoint.answer(|request| match request.target.as_str() {
        "/good" => Reply::ok().gzipped("\u{feff}{\"access_token\": \"inflated\"}"),
        "/large" => Reply::ok().gzipped("x".repeat(1 << 20)),
        _ => Reply::status(400).gzipped("invalid_scope"),
    });
    let api = Receiver::start().await;
    let with_endpoint =
        |id: &str| api.destination(id, issuer.spec(json!({"tokenUrl": format!("{}/{id}", issuer.endpoint.url())})));
    let destinations = ["good", "large", "refusing"].map(with_endpoint);
    let hub = Hub::run(&[&destinations[..], &[secret("client", CLIENT_SECRET)]].concat()).await;

    hub.sender().post("m").await.accepted();

    assert_eq!(api.wait_for(1).await[0].header("authorization"), Some("Bearer inflated"));
    wait_for_failure(&hub, "large", "is larger than 64 KiB").await;
    wait_for_failure(&hub, "refusing", "tokenUrl answered 400: invalid_scope").await;
}
