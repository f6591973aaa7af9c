//! Storage under test, with no NATS server and no clock. Nothing of this crate is in the binary.
//!
//! | Folder | Job |
//! |---|---|
//! | [`fake`] | A fake JetStream, and the faults between it and its clients |
//! | [`contract`] | The cases that hold the fake and a real server to the same answers |
//! | `hub` | The real ingest, dispatcher and operator on the fake, and the checks that follow every step |
//! | `seeded` | Runs in which a seed chooses the load and the faults |
//! | `scenarios` | Runs that each tell one story |

pub mod contract;
pub mod fake;
#[cfg(test)]
mod hub;
#[cfg(test)]
mod scenarios;
#[cfg(test)]
mod seeded;
mod seeds;

pub use seeds::for_each_seed;
