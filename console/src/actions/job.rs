//! One action, from its count to its result. It runs in the console's process, so it outlasts the page that began it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use waystation_api::Client;

use super::request::{Action, Change};
use super::steps::{Mode, Next, StepResult};

/// How long a count may be confirmed. After that it says too little about the queue.
const COUNT_LASTS: Duration = Duration::from_mins(10);
/// How long an action pauses when it finds the queue full.
const FULL_PAUSE: Duration = Duration::from_millis(500);

/// Where an action stands.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    Counting,
    /// It waits to be confirmed.
    Counted,
    /// It has ended before anything was changed, for this reason.
    Abandoned(String),
    Running,
    /// It has ended part of the way, for this reason.
    Stopped {
        cause: String,
        can_resume: bool,
    },
    Done,
}

/// All that a page shows of an action.
#[derive(Clone)]
pub(crate) struct Progress {
    pub action: Action,
    /// The address of the page that it was started from.
    pub back: String,
    pub stage: Stage,
    /// How often it has been started. A confirmation carries this number, and so works only once.
    pub starts: u32,
    pub counted: u64,
    pub done: u64,
    pub fraction: Option<f64>,
    /// How many messages are left out, for each reason.
    pub left_out: BTreeMap<&'static str, u64>,
    pub history_starts_at: Option<String>,
    pub waits_for_room: bool,
    pub should_stop: bool,
    counted_at: Instant,
}

/// A handle on one action. Clones share it.
#[derive(Clone)]
pub(crate) struct Job(Arc<Mutex<Progress>>);

impl Job {
    pub(crate) fn new(action: Action, back: String) -> Self {
        Self(Arc::new(Mutex::new(Progress {
            action,
            back,
            stage: Stage::Counting,
            starts: 0,
            counted: 0,
            done: 0,
            fraction: None,
            left_out: BTreeMap::new(),
            history_starts_at: None,
            waits_for_room: false,
            should_stop: false,
            counted_at: Instant::now(),
        })))
    }

    pub(crate) fn progress(&self) -> Progress {
        let mut progress = self.0.lock();
        progress.expire();
        progress.clone()
    }

    pub(crate) fn is_busy(&self) -> bool {
        matches!(self.0.lock().stage, Stage::Counting | Stage::Running)
    }

    /// Counts what the action would do, and changes nothing.
    pub(crate) async fn count(self, admin: Client) {
        let mut action = self.0.lock().action.clone();
        if let Err(failure) = action.fix_range(&admin).await {
            self.0.lock().stage = Stage::Abandoned(failure.to_string());
            return;
        }
        let mut trial = action.clone();
        let outcome = self.run(&admin, &mut trial, Mode::Count).await;
        action.limit_to(&trial);
        let mut progress = self.0.lock();
        // A retry also probes, which is worth doing with no message to retry.
        let is_pointless = progress.counted == 0 && !matches!(action.change, Change::Retry);
        progress.action = action;
        progress.counted_at = Instant::now();
        progress.stage = match outcome {
            Err(cause) => Stage::Abandoned(cause),
            Ok(()) if progress.should_stop => Stage::Abandoned("it was called off".into()),
            Ok(()) if is_pointless => Stage::Abandoned("there is no message to act on".into()),
            Ok(()) => Stage::Counted,
        };
    }

    /// Starts or resumes the action and returns its work, unless this confirmation has been used or comes too late.
    pub(crate) fn confirm(&self, starts: u32, admin: Client) -> Option<impl Future<Output = ()> + use<>> {
        let mut progress = self.0.lock();
        progress.expire();
        if starts != progress.starts
            || !matches!(progress.stage, Stage::Counted | Stage::Stopped { can_resume: true, .. })
        {
            return None;
        }
        if progress.stage == Stage::Counted {
            progress.left_out.clear();
            progress.fraction = None;
        }
        progress.starts += 1;
        progress.should_stop = false;
        progress.stage = Stage::Running;
        let mut action = progress.action.clone();
        let job = self.clone();
        Some(async move {
            let outcome = job.run(&admin, &mut action, Mode::Do).await;
            let mut progress = job.0.lock();
            progress.stage = match outcome {
                Ok(()) => Stage::Done,
                Err(cause) => Stage::Stopped { cause, can_resume: action.can_resume() },
            };
            progress.action = action;
        })
    }

    /// Calls the action off, or ends it after the step that is under way.
    pub(crate) fn stop(&self) {
        let mut progress = self.0.lock();
        progress.should_stop = true;
        if progress.stage == Stage::Counted {
            progress.stage = Stage::Abandoned("it was called off".into());
        }
    }

    /// Takes steps until there is none left. The error says why it has ended sooner.
    async fn run(&self, admin: &Client, action: &mut Action, mode: Mode) -> Result<(), String> {
        loop {
            if self.0.lock().should_stop {
                return Err("it was stopped on request".into());
            }
            let step = action.step(admin, mode).await.map_err(|failure| failure.to_string())?;
            self.0.lock().add(&step, mode);
            match step.next {
                Next::Finished => return Ok(()),
                Next::Failed(cause) => return Err(cause),
                Next::Wait => sleep(FULL_PAUSE).await,
                Next::Step => {}
            }
        }
    }
}

impl Progress {
    fn add(&mut self, step: &StepResult, mode: Mode) {
        match mode {
            Mode::Count => self.counted += step.messages,
            Mode::Do => self.done += step.messages,
        }
        for (reason, messages) in step.left_out.iter().filter(|(_, messages)| *messages > 0) {
            *self.left_out.entry(reason).or_default() += messages;
        }
        self.fraction = step.fraction;
        self.waits_for_room = step.next == Next::Wait;
        self.history_starts_at = self.history_starts_at.take().or_else(|| step.history_starts_at.clone());
    }

    fn expire(&mut self) {
        if self.stage == Stage::Counted && self.counted_at.elapsed() > COUNT_LASTS {
            self.stage = Stage::Abandoned("the count is more than 10 minutes old, so start again".into());
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use waystation_api::Replay;
    use waystation_message::Queue;

    use super::*;
    use crate::admin::tests::{Scripted, scripted};

    /// A replay that has counted three dead letters, up to the sequence 9.
    async fn counted_replay(later_answers: &[Value]) -> (Job, Client, Arc<Scripted>) {
        let count = [json!({"replayed": 2, "next": 5, "until": 9}), json!({"replayed": 1, "until": 9})];
        let (admin, hub) = scripted(&[&count, later_answers].concat());
        let replay = Replay { status: Some(500), ..Replay::default() };
        let job = Job::new(Action { destination: "billing".into(), change: Change::Replay(replay) }, String::new());
        job.clone().count(admin.clone()).await;
        assert_eq!((job.progress().stage, job.progress().counted), (Stage::Counted, 3));
        (job, admin, hub)
    }

    #[tokio::test(start_paused = true)]
    async fn a_confirmation_works_once_and_a_resumed_action_goes_on_where_it_stopped() {
        let full = json!({"replayed": 2, "next": 5, "until": 9, "queueFull": true});
        let (job, admin, hub) = counted_replay(&[full, Value::Null, json!({"replayed": 1, "until": 9})]).await;

        let work = job.confirm(0, admin.clone()).unwrap();
        assert!(job.confirm(0, admin.clone()).is_none());
        work.await;
        assert_eq!(job.progress().stage, Stage::Stopped { cause: "gone".into(), can_resume: true });
        assert!(job.confirm(0, admin.clone()).is_none());

        job.confirm(1, admin.clone()).unwrap().await;
        assert_eq!((job.progress().stage, job.progress().done), (Stage::Done, 3));
        assert!(job.confirm(2, admin).is_none());
        let steps: Vec<_> =
            hub.requests.lock().iter().map(|step| json!([step["dryRun"], step["after"], step["until"]])).collect();
        assert_eq!(json!(steps), json!([[true, 0, null], [true, 5, 9], [false, 0, 9], [false, 5, 9], [false, 5, 9]]));
    }

    #[tokio::test]
    async fn a_purge_deletes_up_to_the_end_that_it_has_counted() {
        let (admin, hub) = scripted(&[json!({"purged": 2, "end": "counted"}), json!({"purged": 2, "end": "counted"})]);
        let job =
            Job::new(Action { destination: "billing".into(), change: Change::Purge(Queue::Dead, None) }, String::new());
        job.clone().count(admin.clone()).await;
        job.confirm(0, admin).unwrap().await;
        assert_eq!((job.progress().stage, job.progress().done), (Stage::Done, 2));
        let steps: Vec<_> = hub.requests.lock().iter().map(|step| json!([step["dryRun"], step["end"]])).collect();
        assert_eq!(json!(steps), json!([[true, null], [false, "counted"]]));
    }

    #[tokio::test]
    async fn a_resend_until_tomorrow_ends_where_it_was_counted() {
        let counted_at = "2026-03-01T10:00:00.000Z";
        let (admin, _) = scripted(&[json!({"messages": [], "asOf": counted_at})]);
        let mut resend = waystation_api::Resend::default();
        resend.select.until = Some("2026-03-02".into());
        let mut action = Action { destination: "billing".into(), change: Change::Resend(resend.into()) };

        action.fix_range(&admin).await.unwrap();

        let Change::Resend(resend) = action.change else { unreachable!() };
        assert_eq!(resend.select.until.unwrap(), counted_at);
    }

    #[tokio::test(start_paused = true)]
    async fn a_count_that_is_old_or_called_off_cannot_be_confirmed() {
        let (old, admin, _) = counted_replay(&[]).await;
        sleep(COUNT_LASTS * 2).await;
        assert!(old.confirm(0, admin).is_none());

        let (called_off, admin, _) = counted_replay(&[]).await;
        called_off.stop();
        assert!(called_off.confirm(0, admin).is_none());
    }
}
