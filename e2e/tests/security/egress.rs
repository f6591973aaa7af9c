//! Egress rules, enforced against the tests' own loopback receivers.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use waystation_e2e::{Authority, Hub, Receiver, settings};

use crate::support::{assert_nothing_more_arrives, offline_cause, to};

fn egress(deny: &[&str], allow: &[&str]) -> Value {
    settings(json!({"egress": {"deny": deny, "allow": allow}}))
}

fn by_host(name: &str, host: &str, receiver: &Receiver) -> Value {
    to(name, receiver, json!({"url": format!("http://{host}:{}/", receiver.address().port())}))
}

#[tokio::test]
async fn a_denied_address_is_never_dialled_however_it_is_written_and_queues_until_it_is_allowed() {
    let receiver = Receiver::start().await;
    let hosts = [
        ("literal", "127.0.0.1"),
        ("name", "localhost"),
        ("mapped", "[::ffff:127.0.0.1]"),
        ("decimal", "2130706433"),
        ("unspecified", "0.0.0.0"),
    ];
    let manifests = |allow: &[&str]| {
        let destinations = hosts.iter().map(|(name, host)| by_host(name, host, &receiver));
        destinations.chain([egress(&["127.0.0.0/8", "::1/128"], allow)]).collect::<Vec<_>>()
    };
    let hub = Hub::run(&manifests(&[])).await;

    hub.sender().post("guarded").await.accepted();

    for (name, _) in hosts {
        let cause = offline_cause(&hub, name).await;
        assert!(cause.contains("127.0.0.0/8") || cause.contains("::1/128"), "{name}: {cause}");
        hub.wait_for_queues(name, [1, 0, 0]).await;
    }
    assert_eq!(receiver.connections(), 0);

    hub.apply(&manifests(&["127.0.0.1/32"])).await;
    for name in ["literal", "name", "decimal"] {
        hub.wait_for_queues(name, [0, 0, 0]).await;
    }
    assert!(receiver.successes() >= 3);
}

#[tokio::test]
async fn a_new_rule_also_stops_connections_that_are_already_open() {
    let receiver = Receiver::start().await;
    let destinations = [by_host("literal", "127.0.0.1", &receiver), by_host("name", "localhost", &receiver)];
    let hub = Hub::run(&destinations).await;
    hub.sender().post("before").await.accepted();
    receiver.wait_for(2).await;

    hub.apply(&[&destinations[..], &[egress(&["127.0.0.0/8", "::1/128"], &[])]].concat()).await;
    hub.sender().post("after").await.accepted();

    for name in ["literal", "name"] {
        assert!(offline_cause(&hub, name).await.contains("egress"));
    }
    assert_eq!(receiver.delivered(), ["before", "before"]);
}

#[tokio::test]
async fn through_a_proxy_literals_are_checked_and_names_are_left_to_the_proxy() {
    let receiver = Receiver::start().await;
    let proxy = Receiver::start().await;
    let manifests = [
        egress(&["127.0.0.0/8"], &[]),
        by_host("literal", "127.0.0.1", &receiver),
        by_host("name", "localhost", &receiver),
    ];
    let hub = Hub::builder().flags("dispatcher", &["--proxy", &proxy.url()]).start(&manifests).await;

    hub.sender().post("proxied").await.accepted();

    assert_eq!(proxy.wait_for(1).await[0].target, format!("http://localhost:{}/", receiver.address().port()));
    assert!(offline_cause(&hub, "literal").await.contains("127.0.0.0/8"));
    assert_nothing_more_arrives(&proxy).await;
    assert_eq!(proxy.count(), 1);
    assert_eq!(receiver.connections(), 0);
}

#[tokio::test]
async fn proxy_variables_in_the_environment_are_ignored() {
    let receiver = Receiver::start().await;
    let proxy = Receiver::start().await;
    let builder =
        ["HTTP_PROXY", "http_proxy", "ALL_PROXY"].iter().fold(Hub::builder(), |hub, name| hub.env(name, proxy.url()));
    let hub = builder.env("NO_PROXY", "").env("no_proxy", "").start(&[to("billing", &receiver, json!({}))]).await;

    hub.sender().post("direct").await.accepted();

    receiver.wait_for_bodies(["direct"]).await;
    assert_eq!(proxy.connections(), 0);
}

#[tokio::test]
async fn https_goes_through_a_proxy_in_a_tunnel_with_the_proxys_credentials() {
    let authority = Authority::generate();
    let receiver = Receiver::start_tls(&authority.issue_for_loopback(), None).await;
    let proxy = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = receiver.address();
    let hub = Hub::builder()
        .flags("dispatcher", &["--proxy", &format!("http://user:pass@{}", proxy.local_addr().unwrap())])
        .env("SSL_CERT_FILE", authority.path())
        .start(&[to("billing", &receiver, json!({}))])
        .await;
    hub.sender().post("m").await.accepted();

    let tunnel = async {
        let mut client = proxy.accept().await.unwrap().0;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.push(client.read_u8().await.unwrap());
        }
        let head = String::from_utf8(head).unwrap();
        assert!(head.starts_with(&format!("CONNECT {target} ")) && head.contains("Basic dXNlcjpwYXNz"), "{head}");
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
        _ = tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await.unwrap()).await;
    };
    tokio::select! {
        () = tunnel => panic!("the tunnel closed before the message arrived"),
        received = receiver.wait_for(1) => assert_eq!(received[0].header("proxy-authorization"), None),
    }
}
