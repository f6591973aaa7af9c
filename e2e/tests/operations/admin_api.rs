//! Who can call the admin API, and the trace that a call leaves.

use http::Method;
use serde_json::json;
use waystation_e2e::{Hub, Receiver, Sender, cli, eventually, free_address, settings, to_yaml, tool};

use crate::support::{assert_mentions, listed, post_all, rejecting, run, to};

const ADMIN: (&str, &str) = ("Waystation-Admin", "1");

fn admin(hub: &Hub) -> Sender {
    Sender::new(hub.operators[0].admin_address.expect("an admin address"))
}

#[tokio::test]
async fn the_api_is_versioned_json_and_is_served_on_its_own_port_only() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({}))]).await;

    for host in ["127.0.0.1:8081", "localhost:49152", "[::1]:8081"] {
        let answer = admin(&hub).request(Method::GET, "/v1/status", &[ADMIN, ("Host", host)], "").await.unwrap();
        assert_eq!(answer.status, 200, "{host}");
        assert_eq!(answer.header("content-type"), Some("application/json"), "{host}");
        assert_eq!(answer.json()["destinations"][0]["id"], "billing");
    }

    assert_eq!(admin(&hub).request(Method::GET, "/status", &[ADMIN], "").await.unwrap().status, 404);
    for public in [hub.sender().clone(), Sender::new(hub.operators[0].metrics_address)] {
        assert!(public.request(Method::GET, "/v1/status", &[ADMIN], "").await.unwrap().status >= 400);
    }
}

#[tokio::test]
async fn no_request_that_a_web_page_can_make_is_served() {
    let receiver = Receiver::start().await;
    let hub = Hub::run(&[to("billing", &receiver, json!({"suspend": true}))]).await;
    post_all(&hub, ["kept"]).await;
    let json = ("Content-Type", "application/json");
    let purge = ("/v1/destinations/billing/purge", r#"{"queues": ["queue"]}"#);
    let from_pages: [&[(&str, &str)]; 7] = [
        &[json],
        &[("Content-Type", "text/plain")],
        &[json, ADMIN, ("Origin", "https://page.example")],
        &[json, ADMIN, ("Origin", "null")],
        // These come from a page whose own name has been pointed at loopback.
        &[json, ADMIN, ("Host", "page.example:8081")],
        &[json, ADMIN, ("Host", "127.0.0.1.page.example")],
        &[json, ADMIN, ("Host", "localhost.page.example")],
    ];

    for headers in from_pages {
        for (method, (path, body)) in [(Method::GET, ("/v1/status", "")), (Method::POST, purge)] {
            let answer = admin(&hub).request(method, path, headers, body).await.unwrap();
            assert_eq!(answer.status, 403, "{path} with {headers:?}");
        }
    }
    let preflight = [("Origin", "https://page.example"), ("Access-Control-Request-Method", "POST")];
    let answer = admin(&hub).request(Method::OPTIONS, purge.0, &preflight, "").await.unwrap();
    assert_eq!(answer.status, 403);
    assert_eq!(answer.header("access-control-allow-origin"), None);
    assert_eq!(listed(&hub, "billing", "queue").await.len(), 1);

    assert_eq!(admin(&hub).request(Method::POST, purge.0, &[json, ADMIN], purge.1).await.unwrap().status, 200);
    assert_eq!(listed(&hub, "billing", "queue").await.len(), 0);
}

#[tokio::test]
async fn the_api_refuses_to_listen_beyond_loopback() {
    let folder = tempfile::tempdir().unwrap();
    let manifests = folder.path().join("hub.yaml");
    std::fs::write(&manifests, to_yaml(&[settings(json!({}))])).unwrap();

    let printed = cli([
        "run".to_owned(),
        format!("-f={}", manifests.display()),
        format!("--data-dir={}", folder.path().join("data").display()),
        format!("--nats-server={}", tool("nats-server").display()),
        format!("--listen={}", free_address()),
        format!("--metrics-listen={}", free_address()),
        format!("--admin-listen=0.0.0.0:{}", free_address().port()),
    ])
    .await;

    assert_mentions(&printed.failure().stderr, &["loopback"]);
}

#[tokio::test]
async fn each_change_is_logged_with_its_destination() {
    let receiver = rejecting().await;
    let hub = Hub::separate(&[to("billing", &receiver, json!({}))]).await;
    let id = post_all(&hub, ["rejected"]).await.remove(0);
    hub.wait_for_queues("billing", [0, 1, 0]).await;

    let cancel = format!("cancel billing {id}");
    let replay = format!("replay billing {id}");
    for line in [&cancel, &replay, "retry billing", "purge billing --queue all --yes"] {
        run(&hub, line).await.success();
        let verb = line.split(' ').next().unwrap();
        eventually(&format!("`{line}` is logged"), async || {
            let log = hub.logs();
            log.lines()
                .any(|entry| entry.contains(&format!("{verb}: ")) && entry.contains("billing"))
                .then_some(())
                .ok_or(log)
        })
        .await;
    }
}
