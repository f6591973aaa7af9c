//! Certificates are always verified, and a failure says why.

use serde_json::{Value, json};
use waystation_e2e::{Authority, Hub, Receiver};

use crate::support::{offline_cause, reference, secret, tls_secret, to};

fn trusting(name: &str) -> Value {
    json!({"tls": {"caRef": reference(name)}})
}

#[tokio::test]
async fn a_private_authority_is_trusted_only_by_the_destination_that_names_it() {
    let authority = Authority::generate();
    let receiver = Receiver::start_tls(&authority.issue_for_loopback(), None).await;
    let fixed = [secret("ca", &authority.pem()), to("trusting", &receiver, trusting("ca"))];
    let hub = Hub::run(&[&fixed[..], &[to("doubting", &receiver, json!({}))]].concat()).await;

    hub.sender().post("private").await.accepted();

    let cause = offline_cause(&hub, "doubting").await.to_lowercase();
    assert!(cause.contains("certificate") && cause.contains("issuer"), "{cause}");
    hub.wait_for_queues("trusting", [0, 0, 0]).await;
    assert_eq!(receiver.count(), 1);

    hub.apply(&[&fixed[..], &[to("doubting", &receiver, trusting("ca"))]].concat()).await;
    receiver.wait_for(2).await;
}

#[tokio::test]
async fn a_certificate_for_another_name_or_from_another_authority_is_refused_with_its_cause() {
    let authority = Authority::generate();
    let other = Authority::generate();
    let misnamed = Receiver::start_tls(&authority.issue(&["elsewhere.example"]), None).await;
    let foreign = Receiver::start_tls(&other.issue_for_loopback(), None).await;
    let hub = Hub::run(&[
        secret("ca", &authority.pem()),
        to("misnamed", &misnamed, trusting("ca")),
        to("foreign", &foreign, trusting("ca")),
    ])
    .await;

    hub.sender().post("private").await.accepted();

    for (id, word) in [("misnamed", "name"), ("foreign", "issuer")] {
        let cause = offline_cause(&hub, id).await.to_lowercase();
        assert!(cause.contains("certificate") && cause.contains(word), "{id}: {cause}");
        hub.wait_for_queues(id, [1, 0, 0]).await;
    }
    assert_eq!(misnamed.count(), 0);
    assert_eq!(foreign.count(), 0);
}

#[tokio::test]
async fn a_client_certificate_is_presented_only_by_the_destination_that_names_it() {
    let servers = Authority::generate();
    let clients = Authority::generate();
    let receiver = Receiver::start_tls(&servers.issue_for_loopback(), Some(&clients)).await;
    let identity = clients.issue(&["hub"]);
    let hub = Hub::run(&[
        secret("ca", &servers.pem()),
        tls_secret("client", &identity),
        to("known", &receiver, json!({"tls": {"caRef": reference("ca"), "clientCertificateRef": {"name": "client"}}})),
        to("anonymous", &receiver, trusting("ca")),
    ])
    .await;

    hub.sender().post("private").await.accepted();

    assert_eq!(receiver.wait_for(1).await[0].client_certificate, Some(identity.der()));
    hub.wait_for("anonymous", "is offline for want of a certificate", |status| {
        status["state"] == "Offline"
            && status["lastFailure"]["message"].to_string().to_lowercase().contains("certificate")
    })
    .await;
    assert_eq!(receiver.count(), 1);
}
