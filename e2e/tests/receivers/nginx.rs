//! A real nginx with TLS, and HTTP/2 as it speaks it.

use std::collections::BTreeMap;

use serde_json::json;
use waystation_e2e::{Hub, Process, Receiver, free_address, merge, start_nginx};

use crate::certificates::{Certificates, FOR_LOOPBACK, P256};
use crate::support::{to, trusting};

/// Ends TLS for a receiver, and tells it the protocol in `X-Protocol` and the client in `X-Client`.
pub struct Nginx {
    urls: BTreeMap<String, String>,
    _process: Process,
}

/// One port of an [`Nginx`].
pub struct Site<'a> {
    pub name: &'a str,
    pub certificate: &'a str,
    pub directives: &'a str,
}

impl<'a> Site<'a> {
    /// A site with the certificate of its own name.
    pub fn plain(name: &'a str) -> Self {
        Self { name, certificate: name, directives: "" }
    }
}

impl Nginx {
    pub async fn start(certificates: &Certificates, sites: &[Site<'_>], receiver: &Receiver) -> Self {
        let mut http = String::from(
            "access_log off; client_body_buffer_size 1m; proxy_http_version 1.1; ssl_protocols TLSv1.2 TLSv1.3;
             proxy_set_header X-Protocol $server_protocol; proxy_set_header X-Client $ssl_client_s_dn;",
        );
        let mut urls = BTreeMap::new();
        let mut address = free_address();
        for Site { name, certificate, directives } in sites {
            address = free_address();
            urls.insert((*name).to_owned(), format!("https://{address}/{name}"));
            http += &format!(
                "server {{
                     listen {address} ssl http2; {directives}
                     ssl_certificate {certificate}.crt; ssl_certificate_key {certificate}.key;
                     location / {{ proxy_pass {}; }}
                 }}",
                receiver.url()
            );
        }
        Self { urls, _process: start_nginx("nginx", certificates.folder(), address, &http).await }
    }

    /// A site's URL. Its path is the site's name.
    pub fn url(&self, site: &str) -> &str {
        &self.urls[site]
    }
}

#[tokio::test]
async fn http_2_delivers_every_message_once_although_nginx_keeps_closing_its_connections() {
    let certificates = Certificates::new();
    certificates.make("site", &[P256, FOR_LOOPBACK]).await;
    let receiver = Receiver::start().await;
    let directives = "keepalive_requests 40; http2_max_concurrent_streams 100;";
    let nginx = Nginx::start(&certificates, &[Site { directives, ..Site::plain("site") }], &receiver).await;
    let manifests = |suspend: bool| {
        let spec = merge(trusting("site"), json!({"suspend": suspend, "headers": {"X-Team": " Équipe "}}));
        [certificates.secret("site"), to("billing", nginx.url("site"), spec)]
    };
    let hub = Hub::run(&manifests(true)).await;
    let body = |number: usize| format!("{number:03}").repeat(if number.is_multiple_of(50) { 100_000 } else { 1 });
    hub.sender().post_many(300, body).await;

    hub.apply(&manifests(false)).await;

    hub.wait_for_queues("billing", [0, 0, 0]).await;
    let mut delivered = receiver.delivered();
    delivered.sort();
    assert_eq!(delivered.len(), 300);
    assert!(delivered == (0..300).map(body).collect::<Vec<_>>());
    for request in receiver.requests() {
        assert_eq!(request.header("x-protocol"), Some("HTTP/2.0"));
        assert_eq!(request.headers["x-team"].as_bytes(), "Équipe".as_bytes());
    }
}

#[tokio::test]
async fn title_case_headers_keeps_to_http_1_1() {
    let certificates = Certificates::new();
    certificates.make("site", &[P256, FOR_LOOPBACK]).await;
    let receiver = Receiver::start().await;
    let nginx = Nginx::start(&certificates, &[Site::plain("site")], &receiver).await;
    let spec = merge(trusting("site"), json!({"titleCaseHeaders": true}));
    let hub = Hub::run(&[certificates.secret("site"), to("billing", nginx.url("site"), spec)]).await;

    hub.sender().post("m").await.accepted();

    assert_eq!(receiver.wait_for(1).await[0].header("x-protocol"), Some("HTTP/1.1"));
}

#[tokio::test]
async fn a_request_that_crosses_a_goaway_costs_no_attempt() {
    let certificates = Certificates::new();
    certificates.make("site", &[P256, FOR_LOOPBACK]).await;
    let receiver = Receiver::start().await;
    let site = Site { directives: "keepalive_requests 100;", ..Site::plain("site") };
    let nginx = Nginx::start(&certificates, &[site], &receiver).await;
    let spec = |durable: bool| merge(trusting("site"), json!({"durable": durable}));
    let url = nginx.url("site");
    let hub =
        Hub::run(&[certificates.secret("site"), to("durable", url, spec(true)), to("once", url, spec(false))]).await;

    hub.sender().post_many(1000, |number| number.to_string()).await;

    hub.wait_for_queues("durable", [0, 0, 0]).await;
    hub.wait_for_queues("once", [0, 0, 0]).await;
    let metrics = hub.metrics().await;
    assert_eq!(metrics.count("delivery_attempts_total", &[("result", "offline")]), 0);
    // Ingest counts a non-durable copy as dropped if NATS takes over a second to confirm it. It may still be stored.
    let unconfirmed = metrics.count("dropped_messages_total", &[("destination", "once"), ("reason", "not_stored")]);
    assert_eq!(metrics.count("dropped_messages_total", &[]), unconfirmed);
    let count = receiver.count() as u64;
    assert!((2000 - unconfirmed..=2000).contains(&count), "{count} arrived, and {unconfirmed} were not confirmed");
}
