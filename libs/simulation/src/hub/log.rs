//! The pods' log, which a failed test shows.

use std::cell::Cell;
use std::fmt::Display;
use std::io;
use std::sync::{Arc, Once};
use std::time::Duration;

use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;

thread_local! {
    /// A runtime catches the panics of its tasks, so they are counted as they happen.
    static PANICS: Cell<usize> = const { Cell::new(0) };
}

/// What has been logged on this thread, and not filed yet.
#[derive(Clone, Default)]
struct Unfiled(Arc<Mutex<Vec<u8>>>);

impl io::Write for Unfiled {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Collects all that is logged on this thread while it lives.
pub(crate) struct Log {
    unfiled: Unfiled,
    lines: Vec<String>,
    _subscriber: DefaultGuard,
}

impl Log {
    pub(super) fn start() -> Self {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let report = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANICS.set(PANICS.get() + 1);
                report(panic);
            }));
        });
        PANICS.set(0);
        let unfiled = Unfiled::default();
        let writer = unfiled.clone();
        let format = tracing_subscriber::fmt().without_time().with_ansi(false).with_target(false);
        let subscriber = tracing::subscriber::set_default(format.with_writer(move || writer.clone()).finish());
        Self { unfiled, lines: Vec::new(), _subscriber: subscriber }
    }

    /// Files what has been logged since the last call under this pod, and fails if the pod has panicked.
    pub(super) fn file(&mut self, now: Duration, pod: impl Display) {
        let unfiled = std::mem::take(&mut *self.unfiled.0.lock());
        if !unfiled.is_empty() {
            for line in String::from_utf8_lossy(&unfiled).lines() {
                self.note(now, format_args!("{pod} {line}"));
            }
        }
        assert!(PANICS.get() == 0, "a task of {pod} has panicked");
    }

    pub(super) fn note(&mut self, now: Duration, line: impl Display) {
        self.lines.push(format!("{:8.3} {line}", now.as_secs_f64()));
    }

    /// The number of messages in each line of the audit trail about this action.
    pub(crate) fn audited(&self, action: &str) -> Vec<u64> {
        let lines =
            self.lines.iter().filter(|line| line.contains("audit=true") && line.contains(&format!(" {action}: ")));
        lines.filter_map(|line| line.split_once("messages=")?.1.split(' ').next()?.parse().ok()).collect()
    }

    pub(crate) fn contains(&self, text: &str) -> bool {
        self.lines.iter().any(|line| line.contains(text))
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if std::thread::panicking() {
            println!("{}", self.lines.join("\n"));
        }
    }
}
