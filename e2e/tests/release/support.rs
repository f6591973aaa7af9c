//! What the tests of the release share.

use serde_json::{Value, json};
use waystation_e2e::{Hub, merge, settings};

/// Settings under which every new message is held.
pub fn holding(spec: Value) -> Value {
    settings(merge(spec, json!({"dispatchFromEndpoint": false})))
}

pub async fn wait_for_held(hub: &Hub, count: u64) {
    hub.wait_for_status(&format!("{count} are held"), |status| status["endpointQueue"]["held"] == count).await;
}
