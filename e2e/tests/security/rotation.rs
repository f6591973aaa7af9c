//! Credentials change, and vanish, under load.

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use waystation_e2e::{Authority, Hub, Received, Receiver, eventually, throughout};

use crate::support::{A_WHILE, bearer, reference, rider, secret, tls_secret, to};

/// Switches from the first Secret to the second, to none and back to the first, while messages keep coming.
/// `used` says which of the two a request carries.
async fn rotate(receiver: &Receiver, fixed: &[Value], secrets: [Value; 2], used: impl Fn(&Received) -> Option<usize>) {
    let with = |manifest: &Value| [fixed, std::slice::from_ref(manifest)].concat();
    let mut hub = Hub::separate(&with(&secrets[0])).await;
    let settles_on = async |index: usize| {
        eventually(&format!("the last 50 requests carry credential {index}"), async || {
            receiver.requests().iter().rev().take_while(|request| used(request) == Some(index)).count() >= 50
        })
        .await;
    };
    let done = CancellationToken::new();

    let load = async {
        let mut count = 0;
        while !done.is_cancelled() {
            hub.sender().post(count.to_string()).await.accepted();
            count += 1;
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        count
    };
    let changes = async {
        settles_on(0).await;
        hub.write(&with(&secrets[1])).await;
        settles_on(1).await;

        hub.write(&with(&rider())).await;
        hub.wait_for("rider", "is ready", |status| status["ready"] == true).await;
        hub.wait_for("billing", "queues for want of its Secret", |status| {
            status["reason"] == "SecretUnavailable" && status["queued"].as_u64() > Some(100)
        })
        .await;
        hub.wait_for_metric("deliveries_in_flight", &[("destination", "billing")], 0).await;
        let sent = receiver.count();
        throughout(A_WHILE, "nothing is sent", async || receiver.count() == sent).await;

        hub.write(&with(&secrets[0])).await;
        settles_on(0).await;
        done.cancel();
    };
    let (count, ()) = tokio::join!(load, changes);

    receiver.wait_for_bodies(0..count).await;
    assert!(receiver.requests().iter().all(|request| used(request).is_some()), "a request had no credentials");
    assert!(hub.services_mut().all(|service| service.is_running()));
}

#[tokio::test]
async fn a_token_is_rotated_and_deleted_under_load_with_no_loss_and_nothing_sent_without_it() {
    let receiver = Receiver::start().await;
    let secrets = [secret("token", "first"), secret("token", "second")];

    rotate(&receiver, &[to("billing", &receiver, bearer("token"))], secrets, |request| {
        ["Bearer first", "Bearer second"].iter().position(|value| request.header("authorization") == Some(value))
    })
    .await;
}

#[tokio::test]
async fn a_client_certificate_is_rotated_and_deleted_under_load_with_no_loss_and_nothing_sent_without_it() {
    let authority = Authority::generate();
    let receiver = Receiver::start_tls(&authority.issue_for_loopback(), Some(&authority)).await;
    let identities = [authority.issue(&["first"]), authority.issue(&["second"])];
    let certificates = identities.each_ref().map(|identity| Some(identity.der()));
    let spec = json!({"tls": {"caRef": reference("ca"), "clientCertificateRef": {"name": "client"}}});
    let fixed = [secret("ca", &authority.pem()), to("billing", &receiver, spec)];

    rotate(&receiver, &fixed, identities.map(|identity| tls_secret("client", &identity)), |request| {
        certificates.iter().position(|certificate| *certificate == request.client_certificate)
    })
    .await;
}
