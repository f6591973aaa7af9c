//! Helpers that several of these test files share.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::{Answer, Hub, Link, Receiver, eventually};

/// How long a test watches for something that must not happen.
pub const A_WHILE: Duration = Duration::from_secs(2);

/// The exit code of `status` when the hub has a problem.
pub const HAS_PROBLEMS: Option<i32> = Some(5);

/// An entry of `ingest.senders`, whose token is in the Secret with the sender's name.
pub fn bearer_sender(name: &str) -> Value {
    json!({"name": name, "scheme": "Bearer", "secretRefs": [{"name": name, "key": "value"}]})
}

/// Posts a body with a bearer token.
pub async fn post_with_token(hub: &Hub, token: &str, body: &str) -> Answer {
    hub.sender().post_with(&[("Authorization", &format!("Bearer {token}"))], body.to_owned()).await
}

/// Posts a body until it is accepted. A busy machine can make ingest answer 503 at any time.
pub async fn post_until_accepted(hub: &Hub, path: &str, body: &str) -> Answer {
    eventually("a message is accepted", async || {
        let answer = hub.sender().post_to(path, &[], body.to_owned()).await;
        if answer.status == 202 { Ok(answer) } else { Err(answer) }
    })
    .await
}

/// Posts a message to a path, and names the destinations that get it, in alphabetical order.
pub async fn reached(hub: &Hub, receiver: &Receiver, path: &str) -> Vec<String> {
    let answer = post_until_accepted(hub, path, "x").await;
    Vec::from_iter(receiver.destinations_of(&answer).await)
}

/// The first operator's link to the API server.
pub fn api_link(hub: &Hub) -> &Link {
    hub.operators[0].api_link.as_ref().expect("a hub that was built with API links")
}
