//! A whole hub in one thread: the real services on the fake JetStream, with simulated senders and receivers.
//!
//! | File | Job |
//! |---|---|
//! | `world` | Time, and the step in which pods run, messages travel and the checks are made |
//! | `pod` | One service on a runtime of its own, which can be frozen or killed |
//! | `users` | Posting a message, calling the admin API, and editing the manifests |
//! | `receivers` | How deliveries are answered |
//! | `audit` | What has become of each copy, and what must be true of that |
//! | `log` | The pods' log, which a failed test shows |

mod audit;
mod log;
mod pod;
mod receivers;
mod users;
mod world;

pub(crate) use audit::counted;
pub(crate) use pod::PodName;
pub(crate) use receivers::{Reply, Request};
pub(crate) use users::{Post, Setup};
pub(crate) use world::World;
