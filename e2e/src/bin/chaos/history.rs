//! Reads all of the hub's history, for the ledger to judge.

use std::time::Duration;

use serde_json::{Value, json};
use waystation_e2e::http_client;

use crate::destination::{AUDIENCE_HEADER, Destination, NUMBER_FIELD};
use crate::ledger::{HistoryAudit, Told};
use crate::recovery::patiently;
use crate::stage::Stage;

/// The hub needs this long to be sure that a copy has left an empty queue.
const SETTLING: Duration = Duration::from_secs(6);

/// Judges the history of a hub whose queues are empty.
pub async fn check(stage: &Stage) -> HistoryAudit {
    tokio::time::sleep(SETTLING).await;
    match read(stage).await {
        Ok(told) => stage.ledger.lock().audit_history(&told),
        Err(problem) => HistoryAudit { problems: vec![problem], ..HistoryAudit::default() },
    }
}

async fn read(stage: &Stage) -> Result<Vec<Told>, String> {
    let client = http_client();
    let url = format!("{}/v1/history/search", stage.hub.operators[0].admin_url());
    // A filter makes the hub read each body, so every message that is listed is one that it could resend.
    // This one leaves out the hub's own events.
    let posted = format!("'{AUDIENCE_HEADER}' in headers");
    let mut request = json!({"select": {"cel": posted}, "limit": 1000, "oldestFirst": true});
    let mut told = Vec::new();
    loop {
        let mut page: Value = patiently(async || {
            let answer = client.post(&url).header("waystation-admin", "1").json(&request).send().await;
            let page: Value =
                answer.map_err(|error| error.to_string())?.json().await.map_err(|error| error.to_string())?;
            if page["messages"].is_array() { Ok(page) } else { Err(format!("history cannot be read: {page}")) }
        })
        .await?;
        told.extend(page["messages"].as_array().into_iter().flatten().map(read_story));
        request["after"] = page["next"].take();
        if request["after"].is_null() {
            return Ok(told);
        }
    }
}

fn read_story(story: &Value) -> Told {
    // A story that has lost its number is entered under one that no message has.
    let number = story["fields"][NUMBER_FIELD].as_str().and_then(|number| number.parse().ok()).unwrap_or(usize::MAX);
    let state_at = |destination: Destination| {
        let copy = story["destinations"].as_array()?.iter().find(|copy| copy["id"] == destination.id())?;
        serde_json::from_value(copy["state"].clone()).ok()
    };
    Told { number, is_held: story["result"] == "held", states: Destination::ALL.map(state_at) }
}
