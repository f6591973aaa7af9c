//! Helpers that several of these test files share.

use waystation_e2e::{Hub, eventually};

/// The exit code of `status` when the hub has a problem.
pub const HAS_PROBLEMS: Option<i32> = Some(5);

/// Waits until `status` exits with 0, and returns its text. A busy machine can make a pod look absent for a moment.
pub async fn status_without_problems(hub: &Hub) -> String {
    eventually("status finds no problem", async || {
        let printed = hub.cli(&["status"]).await;
        if printed.succeeded() { Ok(printed.stdout) } else { Err(printed.text()) }
    })
    .await
}

/// The cells of a destination's row in the table that `status` prints, split at spaces.
pub fn row<'a>(table: &'a str, id: &str) -> Vec<&'a str> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    rows.find(|cells| cells.first() == Some(&id)).unwrap_or_else(|| panic!("{id} has no row in:\n{table}"))
}
