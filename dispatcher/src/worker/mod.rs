//! The worker of one destination. It carries out what its schedule decides, and decides nothing about messages itself.
//!
//! A worker runs one session after another. A rebuild ends a session, and the next starts with a new consumer and new
//! connections.
//!
//! | File | Job |
//! |---|---|
//! | `session` | The loop between the schedule and the world |
//! | `state` | What outlives a session |
//! | `setup` | What the config says about this destination |
//! | `requests`, `clients` | The HTTP requests under way, and the connections that they may use |
//! | `ended` | Counting and recording a request that has ended |
//! | `calls`, `storage`, `acknowledgements` | The pulls, reads, moves and removals in NATS |
//! | `ping` | A test request |
//! | `purge` | A purge that a user waits for |
//! | `retry_room` | Whether a message fits in the retry queue |
//! | `wind_down` | When to stop sending for a handover, a rebuild or a stop |
//! | `status` | The report that the operator and the next owner read |

mod acknowledgements;
mod calls;
mod clients;
mod ended;
mod ping;
mod purge;
mod requests;
mod retry_room;
mod session;
mod setup;
mod state;
mod status;
mod storage;
mod wind_down;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tracing::warn;
use waystation_cluster::Lease;

use self::session::{End, Session};
use self::setup::Setup;
use self::state::Worker;
pub(crate) use self::wind_down::Directive;
use crate::pod::Pod;
use crate::watchdog::Rebuild;

/// The pause before a rebuild that follows a fault.
const PAUSE_AFTER_FAULT: Duration = Duration::from_millis(250);

/// Delivers from the queues with this hash until it is directed to end, its destination is gone or its lease runs out.
///
/// It also returns if it cannot start, or if NATS's clock has been set. The caller then starts it again.
pub(crate) async fn run(pod: Arc<Pod>, hash: String, lease: Lease, directives: watch::Receiver<Directive>) {
    let mut configs = pod.member.configs();
    let Some(setup) = Setup::latest(&pod, &mut configs, &hash) else { return };
    let id = setup.target.config.id.to_string();
    let mut worker = match Box::pin(Worker::start(pod, lease, directives, configs, setup)).await {
        Ok(worker) => worker,
        Err(error) => return warn!(destination = id, %error, "cannot start the worker"),
    };
    loop {
        let end = Session::new(&mut worker).run().await;
        // NATS may have removed those messages. Counting one twice is better than never counting it.
        for reason in worker.schedule.unconfirmed_drops() {
            waystation_telemetry::metrics::dropped(&id, reason, 1);
        }
        match end {
            End::Stop => return Box::pin(worker.save_last_report()).await,
            End::LeaseLost | End::Removed => return,
            End::Rebuild(reason) => {
                worker.schedule.reset();
                reason.announce(&id);
                if reason != Rebuild::Recycled {
                    sleep(PAUSE_AFTER_FAULT).await;
                }
            }
        }
    }
}
