//! Which of a sender's headers are stored, and which reach a receiver.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Received, Receiver, assert_mentions, cli, merge, secret, settings, tenant};

const POSTED: [(&str, &str); 7] = [
    ("X-Gitlab-Token", "hunter2"),
    ("Cf-Access-Client-Secret", "hunter2"),
    ("X-Api-Key", "kept"),
    ("CF-Connecting-IP", "192.0.2.1"),
    ("Accept-Encoding", "br"),
    ("Via", "1.1 gateway.internal"),
    ("X-RI-CID", "7"),
];

fn at(receiver: &Receiver, path: &str) -> Received {
    receiver.requests_where(|request| request.target == path).remove(0)
}

#[tokio::test]
async fn credentials_are_never_stored_and_a_proxys_headers_are_only_filtered_on() {
    let receiver = Receiver::start().await;
    let listed = json!({"forwardHeaders": ["cf-*"], "text": "${headers[?'x-gitlab-token'].orValue('none')}"});
    let manifests = [
        settings(json!({"hubName": "edge", "ingest": {"keepHeaders": ["X-Api-*"]}})),
        receiver.destination("plain", json!({"include": [{"cel": "headers['cf-connecting-ip'] == '192.0.2.1'"}]})),
        receiver.destination("listed", json!({"request": listed})),
        receiver.destination("stored", json!({"suspend": true})),
    ];
    let hub = Hub::run(&manifests).await;

    let id = hub.sender().post_with(&POSTED, "m").await.id();

    receiver.wait_for(2).await;
    let has = |request: &Received| {
        let names = POSTED.iter().map(|(name, _)| *name).chain(["X-Forwarded-For", "Waystation-Path"]);
        Vec::from_iter(names.filter(|name| request.header(name).is_some()))
    };
    assert_eq!(has(&at(&receiver, "/plain")), ["X-Api-Key", "Via", "X-RI-CID", "X-Forwarded-For", "Waystation-Path"]);
    let listed = at(&receiver, "/listed");
    assert_eq!(has(&listed), ["CF-Connecting-IP", "Via"]);
    assert_eq!((listed.header("via"), &*listed.text()), (Some("1.1 edge (waystation)"), "none"));
    assert!(!hub.cli(&["show", "stored", &id]).await.success().stdout.contains("hunter2"));

    let warning = hub.wait_for_trouble("FilterFlawed", &["spec.request.text", "x-gitlab-token", "keepHeaders"]).await;
    assert_eq!(warning["destination"], "listed");
    let file = hub.manifest_file().display().to_string();
    assert_mentions(&cli(["check", "-f", &file]).await.text(), &["spec.request.text", "ingest removes"]);
    let headers = ["-H", "X-Gitlab-Token: t", "-H", "CF-Connecting-IP: 192.0.2.1"];
    let explained = cli([&["explain", "-f", &file][..], &headers].concat()).await.success().stdout;
    assert_mentions(
        &explained,
        &["removes the header x-gitlab-token: it looks like a credential", "(no cf-connecting-ip: it"],
    );
}

#[tokio::test]
async fn a_tenant_gets_no_signature_even_by_a_list_or_a_template() {
    let receiver = Receiver::start().await;
    let of_team = |destination: Value| merge(destination, json!({"metadata": {"namespace": "team"}}));
    let hmac = json!({"name": "h", "scheme": "HMAC", "hmac": {"header": "X-Proof"}, "secretRefs": [{"name": "h", "key": "value"}]});
    let open = json!({"name": "open", "scheme": "None", "path": "/open"});
    let prying = json!({"forwardHeaders": ["*"], "text": "${headers[?'x-proof'].orValue('none')}"});
    let manifests = [
        settings(json!({"ingest": {"senders": [hmac, open]}, "tenants": [tenant("team", json!({}))]})),
        secret("h", "a secret"),
        receiver.destination("own", json!({})),
        of_team(receiver.destination("plain", json!({}))),
        of_team(receiver.destination("prying", json!({"request": prying}))),
    ];
    let hub = Hub::builder().launch(&manifests).await;
    hub.wait_for("team/prying", "is ready", |status| status["ready"] == true).await;

    hub.sender().post_to("/open", &[("X-Proof", "1"), ("Stripe-Signature", "2")], "m").await.accepted();

    receiver.wait_for(3).await;
    let signatures = |path| ["x-proof", "stripe-signature"].map(|name| at(&receiver, path).header(name).is_some());
    assert_eq!(["/own", "/plain", "/prying"].map(signatures), [[true; 2], [false; 2], [false; 2]]);
    assert_eq!(at(&receiver, "/prying").text(), "none");
}
