//! A real forward proxy: Tinyproxy.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;
use waystation_e2e::{Hub, Process, Receiver, cli, eventually, free_address, settings, tool};

use crate::certificates::{Certificates, FOR_LOOPBACK, P256};
use crate::nginx::{Nginx, Site};
use crate::support::{to, trusting, wait_until_offline};

struct Tinyproxy {
    address: SocketAddr,
    process: Process,
    _folder: TempDir,
}

impl Tinyproxy {
    /// Wants the login `hub:letmein`, and refuses the host `localhost`.
    async fn start() -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let address = free_address();
        let filter = folder.path().join("filter");
        std::fs::write(&filter, "localhost\n").expect("the filter is written");
        let config = format!(
            "Listen 127.0.0.1\nPort {}\nBasicAuth hub letmein\nLogLevel Connect\nFilter \"{}\"\n",
            address.port(),
            filter.display()
        );
        std::fs::write(folder.path().join("tinyproxy.conf"), config).expect("the config is written");
        let mut command = Command::new(tool("tinyproxy"));
        command.current_dir(folder.path()).args(["-d", "-c", "tinyproxy.conf"]);
        let process = Process::spawn("tinyproxy", command);
        eventually("the proxy listens", async || TcpStream::connect(address).await).await;
        Self { address, process, _folder: folder }
    }

    fn url(&self, login: &str) -> String {
        format!("http://{login}{}", self.address)
    }
}

fn by_name(scheme: &str, receiver: &Receiver) -> String {
    format!("{scheme}://localhost:{}/", receiver.address().port())
}

#[tokio::test]
async fn the_proxys_own_refusals_are_offline_and_the_receivers_are_errors() {
    let proxy = Tinyproxy::start().await;
    let certificates = Certificates::new();
    certificates.make("site", &[P256, FOR_LOOPBACK]).await;
    let receiver = Receiver::start().await;
    let nginx = Nginx::start(&certificates, &[Site::plain("site")], &receiver).await;
    let forbidding = Receiver::start().await;
    forbidding.answer_status(403);
    let stopped = Receiver::stopped();
    let manifests = [
        certificates.secret("site"),
        to("plain", &receiver.url(), json!({})),
        to("tunnel", nginx.url("site"), trusting("site")),
        to("forbidding", &forbidding.url(), json!({"errorRetry": "1h"})),
        to("filtered", &by_name("http", &receiver), json!({})),
        to("filtered-tunnel", &by_name("https", &receiver), json!({})),
        to("stopped", &stopped.url(), json!({})),
    ];
    let hub = Hub::builder().flags("dispatcher", &["--proxy", &proxy.url("hub:letmein@")]).start(&manifests).await;

    hub.sender().post("m").await.accepted();

    for request in receiver.wait_for(2).await {
        let is_tunnelled = request.header("x-protocol") == Some("HTTP/2.0");
        assert!(is_tunnelled || request.header_values("via").concat().contains("tinyproxy"));
        assert_eq!(request.header("proxy-authorization"), None);
    }
    assert!(proxy.process.log().contains("CONNECT 127.0.0.1:"));
    hub.wait_for_queues("forbidding", [0, 1, 0]).await;
    for id in ["filtered", "filtered-tunnel"] {
        let failure = wait_until_offline(&hub, id, &["the proxy answered 403 Forbidden", "--no-proxy"]).await;
        assert_eq!(failure["status"], 403);
    }
    wait_until_offline(&hub, "stopped", &["the proxy answered 50", "can reach the receiver"]).await;
}

#[tokio::test]
async fn a_missing_or_wrong_login_uses_up_no_retries_and_is_never_shown() {
    let mut proxy = Tinyproxy::start().await;
    let receiver = Receiver::start().await;
    let manifests = [
        to("plain", &receiver.url(), json!({"errorGiveup": 0})),
        to("tunnel", &format!("https://{}", receiver.address()), json!({"errorGiveup": 0})),
    ];
    let mut hubs = Vec::new();
    for (login, answer) in [("", "the proxy answered 407"), ("hub:mistaken@", "the proxy answered 40")] {
        let hub = Hub::builder().flags("dispatcher", &["--proxy", &proxy.url(login)]).start(&manifests).await;
        hub.sender().post("m").await.accepted();
        for id in ["plain", "tunnel"] {
            wait_until_offline(&hub, id, &[answer, "password in --proxy"]).await;
        }
        assert!(!hub.logs().contains("mistaken"));
        hubs.push(hub);
    }
    assert_eq!(receiver.connections(), 0);

    proxy.process.kill();
    wait_until_offline(&hubs[0], "plain", &["through the proxy", "Connection refused"]).await;
}

#[tokio::test]
async fn hosts_in_no_proxy_are_dialled_directly_and_under_the_egress_rules() {
    let proxy = Tinyproxy::start().await;
    let receiver = Receiver::start().await;
    let destinations = [to("name", &by_name("http", &receiver), json!({})), to("address", &receiver.url(), json!({}))];
    // The proxy has the destination's own name, which is exempt from the rules only as a proxy.
    let hub = Hub::builder()
        .flags("dispatcher", &["--proxy", &format!("http://localhost:{}", proxy.address.port())])
        .env("WAYSTATION_NO_PROXY", "example.test, localhost, 127.0.0.0/8")
        .start(&destinations)
        .await;
    hub.sender().post("direct").await.accepted();
    receiver.wait_for(2).await;
    assert!(!proxy.process.log().contains("POST"));

    let deny = settings(json!({"egress": {"deny": ["127.0.0.0/8", "::1/128"]}}));
    hub.apply(&[&destinations[..], &[deny]].concat()).await;
    hub.sender().post("denied").await.accepted();

    wait_until_offline(&hub, "name", &["egress"]).await;
    assert_eq!(receiver.count(), 2);
}

#[tokio::test]
async fn a_bad_entry_in_no_proxy_is_refused_by_name() {
    let nats = format!("nats://{}", free_address());
    let printed = cli(["dispatcher", "--nats-url", &nats, "--no-proxy", "a.test,b.test:8080"]).await.failure();
    assert!(printed.stderr.contains("--no-proxy") && printed.stderr.contains("\"b.test:8080\""), "{}", printed.stderr);
}
