//! How a writer wakes the owner of an idle queue, which has no consumer.
//!
//! A writer nudges the lane's subject after a write, at most once a second. An owner rests only after it has heard
//! nothing for much longer, so the first write after a pause always sends a nudge. The owner's scan finds the message
//! if that nudge is lost.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use waystation_jetstream::Error;
use waystation_message::Lane;
use waystation_message::timing::NUDGE_INTERVAL;

use crate::queues::Queues;

/// When this process last nudged each lane's owner.
#[derive(Default)]
pub(crate) struct LastNudges(Mutex<[Option<Instant>; 2]>);

impl LastNudges {
    /// Tells the owner that a lane has had a write, unless it has just been told.
    pub(crate) fn nudge(&self, queues: &Queues, lane: Lane) {
        let mut last_nudges = self.0.lock();
        let last = &mut last_nudges[lane as usize];
        if last.is_some_and(|at| at.elapsed() < NUDGE_INTERVAL) {
            return;
        }
        *last = Some(Instant::now());
        let nats = queues.nats().clone();
        let subject = queues.wake_subject(lane);
        tokio::spawn(async move { nats.tell(subject.into(), Bytes::new()).await });
    }
}

/// The lanes whose nudges this process listens for. One subscription serves them all, since each takes 6 KiB.
#[derive(Default)]
struct Listeners {
    by_subject: Arc<Mutex<HashMap<String, Weak<Notify>>>>,
    task: OnceCell<AbortOnDropHandle<()>>,
}

/// Passes a lane's nudges on to `wake`, until that is dropped or the lane gets another listener.
pub(crate) async fn listen(queues: &Queues, lane: Lane, wake: &Arc<Notify>) -> Result<(), Error> {
    let listeners = queues.nats().shared_state::<Listeners>();
    let subscribe = async {
        let mut nudges = queues.nats().subscribe(Queues::wake_subjects(queues.nats())).await?;
        let by_subject = listeners.by_subject.clone();
        Ok::<_, Error>(AbortOnDropHandle::new(tokio::spawn(async move {
            while let Some(nudge) = nudges.next().await {
                if let Some(wake) = by_subject.lock().get(nudge.subject.as_str()).and_then(Weak::upgrade) {
                    wake.notify_one();
                }
            }
        })))
    };
    listeners.task.get_or_try_init(|| subscribe).await?;
    let mut by_subject = listeners.by_subject.lock();
    if by_subject.len() == by_subject.capacity() {
        by_subject.retain(|_, wake| wake.strong_count() > 0);
    }
    by_subject.insert(queues.wake_subject(lane), Arc::downgrade(wake));
    Ok(())
}
