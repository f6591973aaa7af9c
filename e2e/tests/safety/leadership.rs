//! An operator that has lost its Lease undoes nothing, and a deleted Lease stops nothing.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Hub, Namespace, Receiver, secret, settings, throughout};

use crate::support::{api_link, bearer_sender, post_with_token, reached};

/// How long a deposed operator is given to do harm. It would make several passes in this time.
const TIME_TO_DO_HARM: Duration = Duration::from_secs(4);

/// A hub with two operators, of which `operator-0` leads at first.
struct Succession {
    hub: Hub,
    namespace: Namespace,
    /// The receiver of the Destination that only the successor knows of.
    added: Receiver,
}

impl Succession {
    async fn start() -> Self {
        let namespace = Namespace::create().await;
        let manifests = [
            secret("shop", "shop-token"),
            secret("revoked", "revoked-token"),
            settings(json!({"ingest": {"senders": [bearer_sender("shop"), bearer_sender("revoked")]}})),
            Receiver::stopped().destination("first", json!({"suspend": true})),
        ];
        let mut hub = namespace.hub().api_links().start(&manifests).await;
        hub.add_operator().await;
        Self { hub, namespace, added: Receiver::start().await }
    }

    /// Waits until the standby leads, and has it add a Destination and revoke a sender.
    async fn edit_through_successor(&self) {
        self.namespace.wait_for_leader("operator-1").await;
        let edits = [
            settings(json!({"ingest": {"senders": [bearer_sender("shop")]}})),
            self.added.destination("added", json!({})),
        ];
        self.hub.apply(&edits).await;
    }

    /// Posts for a while, and asserts that each message is handled by the successor's config.
    async fn assert_edits_stay_in_force(&self) {
        let mut accepted = Vec::new();
        throughout(TIME_TO_DO_HARM, "the successor's config is in force", async || {
            let body = format!("{:x}", fastrand::u64(..));
            let answer = post_with_token(&self.hub, "shop-token", &body).await;
            if answer.status != 503 {
                assert_eq!(answer.accepted()["destinations"], 2, "an accepted message missed the new Destination");
                accepted.push(body);
            }
            let revoked = post_with_token(&self.hub, "revoked-token", "x").await;
            if matches!(revoked.status, 401 | 503) { Ok(()) } else { Err(revoked) }
        })
        .await;
        assert!(!accepted.is_empty());
        self.added.wait_for_bodies(accepted).await;
    }
}

#[tokio::test]
async fn a_leader_that_is_cut_off_from_the_api_server_does_not_undo_its_successor() {
    let succession = Succession::start().await;

    api_link(&succession.hub).stall();
    succession.edit_through_successor().await;
    succession.assert_edits_stay_in_force().await;

    // The renewals that were held up in the link now reach the API server.
    api_link(&succession.hub).restore();
    succession.assert_edits_stay_in_force().await;
}

#[tokio::test]
async fn a_leader_that_was_frozen_does_not_undo_its_successor() {
    let mut succession = Succession::start().await;

    succession.hub.operators[0].freeze();
    api_link(&succession.hub).stall();
    succession.edit_through_successor().await;
    succession.hub.operators[0].thaw();

    succession.assert_edits_stay_in_force().await;
}

#[tokio::test]
async fn a_deleted_lease_is_made_again_by_the_standby_or_by_the_leader() {
    let namespace = Namespace::create().await;
    let receiver = Receiver::start().await;
    let mut hub = namespace.hub().start(&[receiver.destination("a", json!({}))]).await;
    hub.add_operator().await;
    let delete_lease =
        async || namespace.kubectl(&["delete", "lease/waystation-operator", "--wait=false"]).await.success();

    // A frozen leader cannot make the Lease again, so the standby has to.
    hub.operators[0].freeze();
    delete_lease().await;
    hub.operators[0].kill();
    namespace.wait_for_leader("operator-1").await;
    hub.apply(&[receiver.destination("b", json!({}))]).await;

    // The new Lease has no record of earlier terms, and its holder must still be able to change the config.
    delete_lease().await;
    namespace.kubernetes.wait_for(&namespace.name, "lease/waystation-operator", "exists", Value::is_object).await;
    hub.apply(&[receiver.destination("c", json!({}))]).await;
    assert_eq!(reached(&hub, &receiver, "/").await, ["a", "b", "c"]);
}
