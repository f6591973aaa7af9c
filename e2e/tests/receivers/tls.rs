//! Odd certificates and ciphers on a real nginx. Each works, or status says what to change.

use serde_json::{Value, json};
use waystation_e2e::{Hub, Receiver, assert_mentions, cli, merge, to_yaml};

use crate::certificates::{Certificates, FOR_LOOPBACK, P256, P521, issued_by};
use crate::nginx::{Nginx, Site};
use crate::support::{to, trusting, wait_until_offline};

fn presenting(name: &str) -> Value {
    merge(trusting("ca"), json!({"tls": {"clientCertificateRef": {"name": name}}}))
}

/// An authority `ca`, and a certificate `site` from it.
async fn authority_and_site() -> Certificates {
    let certificates = Certificates::new();
    certificates.make("ca", &[P256]).await;
    certificates.make("site", &[P256, FOR_LOOPBACK, &issued_by("ca")]).await;
    certificates
}

#[tokio::test]
async fn the_receivers_own_certificate_is_trusted_within_its_names_and_dates() {
    let certificates = authority_and_site().await;
    certificates.make("named", &[P256, FOR_LOOPBACK]).await;
    certificates.make("unnamed", &["-newkey rsa:2048"]).await;
    certificates.make("misnamed", &[P256, "-addext subjectAltName=DNS:elsewhere.example"]).await;
    certificates.make_expired("expired");
    let names = ["site", "named", "unnamed", "misnamed", "expired"];
    let receiver = Receiver::start().await;
    let nginx = Nginx::start(&certificates, &names.map(Site::plain), &receiver).await;
    let mut manifests = vec![to("other", nginx.url("named"), trusting("unnamed"))];
    for name in names {
        manifests.extend([certificates.secret(name), to(name, nginx.url(name), trusting(name))]);
    }
    let hub = Hub::run(&manifests).await;

    hub.sender().post("m").await.accepted();

    for name in ["site", "named", "unnamed"] {
        hub.wait_for_queues(name, [0, 0, 0]).await;
    }
    wait_until_offline(&hub, "other", &["self-signed", "tls.caRef"]).await;
    wait_until_offline(&hub, "misnamed", &["not for the name 127.0.0.1", "URL: elsewhere.example"]).await;
    wait_until_offline(&hub, "expired", &["expired at 2001-02-03", "Renew"]).await;
    assert_eq!(receiver.count(), 3);
}

#[tokio::test]
async fn a_receiver_that_the_hub_cannot_talk_to_is_explained_with_the_fix() {
    let certificates = authority_and_site().await;
    let issuer = issued_by("ca");
    certificates.make("p521", &[P521, FOR_LOOPBACK, &issuer]).await;
    certificates.make("common-name", &[P256, &issuer]).await;
    certificates.make("for-clients", &[P256, FOR_LOOPBACK, &issuer, "-addext extendedKeyUsage=clientAuth"]).await;
    certificates.make_version_1("version-1", "ca").await;
    let only_cbc = "ssl_protocols TLSv1.2; ssl_ciphers ECDHE-ECDSA-AES128-SHA256:ECDHE-ECDSA-AES256-SHA;";
    let old = "ssl_protocols TLSv1.1; ssl_ciphers DEFAULT:@SECLEVEL=0;";
    let cases = [
        (Site::plain("p521"), "not P-521"),
        (Site::plain("common-name"), "has no subjectAltName"),
        (Site::plain("for-clients"), "serverAuth"),
        (Site::plain("version-1"), "version 1. Reissue"),
        (Site { name: "cbc", certificate: "site", directives: only_cbc }, "not only CBC"),
        (Site { name: "old", certificate: "site", directives: old }, "Enable TLS 1.2"),
    ];
    let (sites, advice): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
    let receiver = Receiver::start().await;
    let nginx = Nginx::start(&certificates, &sites, &receiver).await;
    let mut manifests =
        vec![certificates.secret("ca"), to("plain", &format!("https://{}", receiver.address()), json!({}))];
    manifests.extend(sites.iter().map(|site| to(site.name, nginx.url(site.name), trusting("ca"))));
    let hub = Hub::run(&manifests).await;

    hub.sender().post("m").await.accepted();

    for (site, advice) in sites.iter().zip(advice) {
        wait_until_offline(&hub, site.name, &["TLS handshake failed", advice]).await;
    }
    wait_until_offline(&hub, "plain", &["does not speak TLS", "http://"]).await;
    assert_eq!(receiver.count(), 0);
}

#[tokio::test]
async fn a_version_1_client_certificate_is_presented() {
    let certificates = authority_and_site().await;
    certificates.make_version_1("hub", "ca").await;
    let directives = "ssl_verify_client on; ssl_client_certificate ca.crt;";
    let receiver = Receiver::start().await;
    let nginx = Nginx::start(&certificates, &[Site { directives, ..Site::plain("site") }], &receiver).await;
    let manifests =
        [certificates.secret("ca"), certificates.secret("hub"), to("a", nginx.url("site"), presenting("hub"))];
    let hub = Hub::run(&manifests).await;

    hub.sender().post("m").await.accepted();

    assert_eq!(receiver.wait_for(1).await[0].header("x-client"), Some("CN=hub"));
}

#[tokio::test]
async fn check_says_what_to_change_in_a_client_key_that_cannot_be_used() {
    let certificates = authority_and_site().await;
    certificates.make("p521", &[P521]).await;
    let mut mixed = certificates.secret("site");
    mixed["stringData"]["tls.key"] = certificates.secret("ca")["stringData"]["tls.key"].clone();
    let url = format!("https://{}", Receiver::stopped().address());
    let file = certificates.folder().join("hub.yaml");

    for (name, secret, advice) in [("p521", certificates.secret("p521"), "P-256"), ("site", mixed, "first certificate")]
    {
        std::fs::write(&file, to_yaml(&[certificates.secret("ca"), secret, to("a", &url, presenting(name))])).unwrap();
        let printed = cli(["check", "-f", file.to_str().unwrap()]).await.success().stderr;
        assert_mentions(&printed, &["spec.tls.clientCertificateRef", "tls.key", advice]);
    }
}
