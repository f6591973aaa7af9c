//! Keeps the hub in line with the files, as they change.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};
use waystation_jetstream::Error;

use super::manifests::Manifests;
use super::paths::{Files, Paths};
use crate::error::OperatorError;
use crate::finding::{Reason, Verdicts};
use crate::hub::Hub;
use crate::keys::Keys;
use crate::reconcile::readiness::Outcome;
use crate::reconcile::reconciler::{Reconciler, Start};
use crate::reconcile::store_check::StoreMark;

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// How an operator that reads files runs.
pub struct Options {
    /// The file in which it remembers NATS's store, so that it notices a wipe after a restart.
    pub store_mark: PathBuf,
    /// A first run keeps ingest closed until there are settings.
    pub awaits_settings: bool,
}

/// The files' content, or why they cannot be read.
type Reading = Result<Files, String>;

impl Manifests {
    /// Keeps the hub as the files say, for as long as it is polled.
    pub async fn operate(mut self, hub: Arc<Hub>, keys: Keys, options: Options) {
        let mut mark = read_mark(&options.store_mark);
        let start = Start { deadline: None, mark: mark.clone(), awaits_settings: options.awaits_settings };
        let mut reconciler = Reconciler::new(hub.clone(), Arc::new(keys), start);
        let (changed, mut changes) = mpsc::channel(1);
        let _watcher = AbortOnDropHandle::new(tokio::spawn(watch(self.paths.clone(), Ok(self.files.clone()), changed)));
        let mut logged = Vec::new();
        loop {
            let mut complaints = [self.problems.clone(), self.warnings.clone()].concat();
            match reconciler.reconcile(&self.resources).await {
                Ok(outcome) => {
                    let current = reconciler.mark();
                    if mark.as_ref() != Some(&current) {
                        write_mark(&options.store_mark, mark.insert(current));
                    }
                    complaints.extend(self.errors(&outcome));
                    self.report(&hub, &outcome);
                }
                // The connection logs its own state.
                Err(OperatorError::Nats(Error::Disconnected)) => {}
                Err(error) => warn!(%error, "cannot reconcile"),
            }
            for complaint in complaints.iter().filter(|complaint| !logged.contains(*complaint)) {
                warn!("{complaint}");
            }
            logged = complaints;
            tokio::select! {
                () = reconciler.due() => {}
                Some(reading) = changes.recv() => self.apply(reading),
            }
        }
    }

    /// A path that cannot be read changes nothing.
    fn apply(&mut self, reading: Reading) {
        info!("the manifests have changed");
        self.replace(reading.clone().unwrap_or_else(|_| self.files.clone()));
        self.problems.extend(reading.err());
    }

    fn settings_error(&self, outcome: &Outcome) -> Option<String> {
        let origin = self.resources.settings.as_ref().map_or("the settings", |settings| &self.origins[&settings.uid]);
        // A file has no condition in which to say that its edit is held back.
        let reason = outcome.settings.reason;
        (reason.is_error() || reason == Reason::AwaitingUpgrade)
            .then(|| format!("{origin}: {}", outcome.settings.message))
    }

    /// A line for each resource that cannot be put in force.
    fn errors(&self, outcome: &Outcome) -> Vec<String> {
        let failed = outcome.findings.iter().filter(|(_, finding)| finding.reason.is_error());
        let lines =
            failed.map(|(uid, finding)| format!("{}: {}", self.origins.get(uid).unwrap_or(uid), finding.message));
        lines.chain(self.settings_error(outcome)).collect()
    }

    fn report(&self, hub: &Hub, outcome: &Outcome) {
        let destinations = outcome.verdicts(&self.resources);
        let problems = self.problems.iter().cloned().chain(self.settings_error(outcome)).collect();
        hub.take_verdicts_from(Arc::new(Verdicts { destinations, problems }));
        if outcome.findings.values().chain([&outcome.settings]).all(|finding| finding.reason != Reason::Progressing) {
            hub.mark_ready();
        }
    }
}

/// Sends each change once it has stayed the same for a moment, since an editor may leave a file half written.
async fn watch(paths: Paths, mut last: Reading, changes: mpsc::Sender<Reading>) {
    let read = || paths.read().map_err(|error| error.to_string());
    loop {
        sleep(POLL_INTERVAL).await;
        let reading = read();
        if reading != last {
            sleep(POLL_INTERVAL / 2).await;
            if read() == reading {
                last.clone_from(&reading);
                _ = changes.send(reading).await;
            }
        }
    }
}

fn read_mark(path: &Path) -> Option<StoreMark> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

fn write_mark(path: &Path, mark: &StoreMark) {
    let draft = path.with_extension("draft");
    let written =
        std::fs::write(&draft, serde_json::json!(mark).to_string()).and_then(|()| std::fs::rename(&draft, path));
    if let Err(error) = written {
        warn!(file = %path.display(), %error, "cannot remember NATS's store, so a wipe during a restart would go unnoticed");
    }
}
