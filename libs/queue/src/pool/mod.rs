//! The pool: the disk that the hub may use, from which elastic queues grow.
//!
//! Resizing needs no lock. NATS deletes nothing from a stream that discards new messages, however low its size is set.
//! So a late or stale update can only make a queue refuse, until its next writer grows it again.
//!
//! | File | Job |
//! |---|---|
//! | `ledger` | The account of the pool, and how far each queue may grow. It does no I/O |
//! | `allocation` | Which sizes and new destinations fit. It does no I/O |
//! | `account` | Reading and writing the ledger |
//! | `growth` | Growing a stream, or creating it, when it needs room |
//! | `room` | What a process knows of a stream's room, and when it checks again |

pub(crate) mod account;
pub(crate) mod allocation;
pub(crate) mod growth;
pub(crate) mod ledger;
#[cfg(test)]
mod properties;
pub(crate) mod room;
