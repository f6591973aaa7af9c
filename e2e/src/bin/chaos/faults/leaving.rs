//! Actions whose caller leaves as soon as they have begun, while other faults go on.

use std::process::Command;
use std::time::{Duration, Instant};

use futures::{FutureExt, StreamExt};
use waystation_e2e::{Process, waystation};

use crate::destination::Destination;
use crate::plan::Action;
use crate::stage::Stage;

/// The least time from one run of the command to the next. Before the first, a backlog builds up for this long.
const PAUSE: Duration = Duration::from_secs(2);
/// How long a command is watched for in one go. The other faults wait meanwhile.
const WATCH: Duration = Duration::from_secs(1);

/// A command that is killed once the hub has recorded its action. It is run again until it gets that far.
pub(super) struct Caller {
    action: Action,
    last_run: Instant,
    has_left: bool,
}

impl Caller {
    pub fn new(action: Action, stage: &Stage) -> Self {
        stage.set_offline(Destination::Purged, action == Action::Purge);
        Self { action, last_run: Instant::now(), has_left: false }
    }

    /// Returns what has yet to happen.
    pub async fn advance(&mut self, stage: &Stage) -> Option<&'static str> {
        if !self.has_left && self.last_run.elapsed() > PAUSE {
            self.has_left = self.run_and_leave(stage).await;
            self.last_run = Instant::now();
        }
        (!self.has_left).then_some("the action to begin")
    }

    async fn run_and_leave(&self, stage: &Stage) -> bool {
        let args: &[&str] = match self.action {
            Action::Purge => &["purge", Destination::Purged.id(), "--queue", "all", "--yes"],
            Action::Replay => &["replay", Destination::Rejecting.id(), "--all"],
        };
        let Ok(mut records) = stage.jetstream.client.subscribe(format!("$KV.WS_state.action.{}.>", args[0])).await
        else {
            return false;
        };
        let mut command = Command::new(waystation());
        command.args(args).args(["--admin-url", &stage.hub.operators[0].admin_url()]);
        let mut command = Process::spawn(args[0], command);
        let has_begun = tokio::time::timeout(WATCH, records.next()).map(|record| record.is_ok()).await;
        // A command that has ended well without a record has found no message.
        let had_nothing_to_do = command.exit_status().is_some_and(|status| status.success());
        command.kill();
        if self.action == Action::Purge {
            // An operator that was frozen may take the request up later, so only a record bounds the purge.
            let now = stage.clock();
            stage.ledger.lock().purged_until(if has_begun { now } else { Duration::MAX });
        }
        has_begun || had_nothing_to_do
    }
}

/// How many of the purged destination's messages the logs of all processes say were purged.
pub fn logged_as_purged(stage: &Stage) -> u64 {
    let logs = stage.hub.logs();
    let lines = logs.lines().filter(|line| line.contains("purge: messages are deleted"));
    let of_purged = lines.filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    of_purged
        .filter(|line| line["destination"] == Destination::Purged.id())
        .filter_map(|line| line["messages"].as_u64())
        .sum()
}
