//! The task that runs for something that this pod owns: a destination's worker, or the releaser.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::error;
use waystation_cluster::Lease;
use waystation_message::ENDPOINT;

use crate::pod::Pod;
use crate::release;
use crate::watchdog::Rebuild;
use crate::worker::{self, Directive};

/// A task that has panicked is started again after this long, so that a lasting fault does not spin.
const PAUSE_AFTER_PANIC: Duration = Duration::from_secs(1);

/// Work that one pod at a time owns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Job {
    /// Delivering to the destination whose queues have this hash.
    Deliver { hash: String },
    /// Releasing held messages from the endpoint queue.
    Release,
}

impl Job {
    /// The name under which its owner is stored.
    pub(super) fn key(&self) -> &str {
        match self {
            Self::Deliver { hash } => hash,
            Self::Release => ENDPOINT,
        }
    }
}

/// A running job. Dropping it stops the job at once, with its requests.
pub(super) struct Task {
    directives: watch::Sender<Directive>,
    handle: AbortOnDropHandle<()>,
}

impl Task {
    /// Starts a job. `name` stands for it in logs and metrics. `ended` is notified when it has ended as directed.
    pub(super) fn start(job: Job, name: String, pod: Arc<Pod>, lease: Lease, ended: Arc<Notify>) -> Self {
        // Boxing keeps a task from having room for several copies of its job.
        Self::spawn(name, ended, |directives| match job {
            Job::Deliver { hash } => worker::run(pod, hash, lease, directives).boxed(),
            Job::Release => run_releaser(pod, lease, directives).boxed(),
        })
    }

    fn spawn<F>(name: String, ended: Arc<Notify>, work: impl FnOnce(watch::Receiver<Directive>) -> F) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let (directives, directive) = watch::channel(Directive::Keep);
        let work = work(directive.clone());
        let handle = tokio::spawn(async move {
            // All of a job's state is dropped with it, and the next one starts from what is stored.
            if let Err(panic) = AssertUnwindSafe(work).catch_unwind().await {
                error!(destination = name, cause = panic_message(panic.as_ref()), "a worker has panicked");
                Rebuild::Panicked.announce(&name);
                sleep(PAUSE_AFTER_PANIC).await;
            }
            // A job that has ended by itself is started again at the supervisor's usual pace.
            if *directive.borrow() != Directive::Keep {
                ended.notify_one();
            }
        });
        Self { directives, handle: AbortOnDropHandle::new(handle) }
    }

    /// Tells the job what the pod wants of it.
    pub(super) fn direct(&self, directive: Directive) {
        self.directives.send_if_modified(|current| std::mem::replace(current, directive) != directive);
    }

    /// Whether the job has ended, for whatever reason.
    pub(super) fn has_ended(&self) -> bool {
        self.handle.is_finished()
    }
}

/// The releaser makes no request that could hang, so it never puts a handover off.
async fn run_releaser(pod: Arc<Pod>, lease: Lease, mut directives: watch::Receiver<Directive>) {
    let stop = CancellationToken::new();
    let stop_when_directed = async {
        _ = directives.wait_for(|directive| *directive != Directive::Keep).await;
        stop.cancel();
        std::future::pending::<()>().await;
    };
    tokio::select! {
        () = release::run(pod, lease, stop.clone()) => {}
        () = stop_when_directed => {}
    }
}

fn panic_message(panic: &(dyn Any + Send)) -> Option<&str> {
    panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_is_counted_and_ends_after_a_pause() {
        let started = std::time::Instant::now();
        let task = Task::spawn("panicking".into(), Arc::default(), |_| async { panic!("a bug") });
        while !task.has_ended() {
            sleep(PAUSE_AFTER_PANIC / 10).await;
        }
        assert!(started.elapsed() >= PAUSE_AFTER_PANIC);

        let families = Vec::from_iter(waystation_telemetry::metrics::gather());
        let metrics = prometheus::TextEncoder::new().encode_to_string(&families).unwrap();
        assert!(metrics.contains(r#"worker_restarts_total{destination="panicking",reason="panicked"} 1"#), "{metrics}");
    }
}
