//! Every decision of one worker, with no I/O and no clock.
//!
//! The worker calls [`Schedule::handle`] with each [`Event`], and then [`Schedule::poll`], which returns the
//! [`Action`]s to carry out and the time at which to poll again. `protocol` says which event answers which action.
//!
//! Each part owns its state, and is told what has happened. A part imports only those listed below it.
//!
//! | Part | Decides |
//! |---|---|
//! | `scheduler` | which part hears of an event, and the order in which the parts act |
//! | `lifecycle` | which stage a message goes to next |
//! | `results` | what the end of a request means for its messages and for the destination |
//! | `attempts` | which request starts next |
//! | `batches` | which messages go together, and how a rejected batch is divided |
//! | `disabling` | when the destination has failed for good |
//! | `expiry` | which messages in hand are too old |
//! | `probe_lookahead` | what to probe with when all the claimed messages have failed |
//! | `prefetch` | how many messages to claim from the queue |
//! | `purging` | which messages are let go of for a purge |
//! | `moves` | how a message leaves its queue |
//! | `retries` | when a retry is due, and when a message is given up |
//! | `ordering` | which of a key's messages is next |
//! | `circuit` | when a destination is offline, and when it is probed |
//! | `poison` | whether a message is at fault for its offline results |
//! | `throttle` | what pace a destination takes, going by its 429s |
//! | `pacing` | when the rate limit, or that pace, allows the next request |
//! | `answers` | how many recent answers were rejections |
//! | `memory` | which bodies fit in memory |
//! | `claimed`, `counts` | nothing: they are the table of the messages that the worker has in hand |
//! | `message` | nothing: it has the table of a message's stages and transitions |
//!
//! # Invariants
//!
//! The simulation checks these after every step.
//!
//! 1. **Nothing is lost.** A message leaves its queue only once it is delivered, is stored in the next queue, or is
//!    counted as dropped. A durable message is dropped only where the rules say so.
//! 2. **Nothing is forgotten.** Each claimed message is in its key's line, is on a list, has a timer, or has exactly
//!    one action under way. It changes stage only as the table in `message` allows.
//! 3. **Order holds.** A key is in at most one request, in order, and all of the key's earlier messages are finished.
//! 4. **Limits hold.** No request starts beyond `handlers`, `rateLimit` or a `Retry-After`. No pull goes beyond the
//!    window. No read starts beyond `maxQueueSize` or the memory budget.
//! 5. **Closed means closed.** A schedule that is closed or halted starts no request. Once a closed one is quiet, a new
//!    owner repeats nothing.
//! 6. **The books balance.** The counts equal what the table holds, and the memory that is set aside for reads equals
//!    the reads under way.

mod answers;
mod attempts;
mod batches;
mod circuit;
mod claimed;
mod context;
mod counts;
mod disabling;
mod expiry;
mod lifecycle;
mod memory;
mod message;
mod moves;
mod ordering;
mod pacing;
mod poison;
mod prefetch;
mod probe_lookahead;
mod protocol;
mod purging;
mod results;
mod retries;
mod scheduler;
#[cfg(test)]
mod simulation;
mod summary;
mod throttle;

pub(crate) use protocol::{
    Action, Attempt, BatchRules, Cancellation, EarlyRetry, Event, Fate, Id, Item, KeySearch, NoRoom, Outcome, Rules,
    Settled, Settlement,
};
pub(crate) use scheduler::{InFlight, Schedule};
pub(crate) use summary::{AnswerCounts, CarriedState, CircuitState, FailedAttempt, Obstacle, Predecessor, Summary};
