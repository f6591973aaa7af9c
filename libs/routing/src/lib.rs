//! Decides which destinations get a message, and in what form. This crate has no Kubernetes types and does no I/O.
//!
//! A [`Router`] is built once for each config, from one [`Route`] for each destination. For each message:
//!
//! 1. [`Router::fields`] wraps the [`Request`] in [`Fields`], which read the body only when a rule needs it.
//! 2. [`Router::route`] applies each destination's [`Filter`], whose entries are company ids or CEL [`Expression`]s.
//! 3. For an ordered destination that matches, it hashes the values of the [`Source`]s into the ordering key.
//!
//! At delivery, a destination's [`template`] turns the stored message into the request that is sent.
//!
//! [`budget`] bounds what an expression may cost, and a [`MessageRouter`] runs the costly ones on threads of their
//! own.

mod answer;
mod body;
pub mod budget;
mod cloud_event;
mod expression;
mod failure;
mod field_path;
mod fields;
mod filter;
mod guid;
mod index;
mod origin;
pub mod path;
mod plan;
mod request;
mod router;
mod source;
pub mod template;
pub mod text;
mod threads;

pub use answer::{Answer, AnswerCondition};
pub use body::split::{Items, Split, SplitError};
pub use body::{answer_text, is_about_body, is_slow_to_read, json_line};
pub use cloud_event::is_binary_cloud_event;
pub use expression::{CompileError, Expression, PatternBudget, PatternsTooLarge};
pub use failure::{EvaluationError, Interrupted};
pub use field_path::Path;
pub use fields::Fields;
pub use filter::{Criterion, Entry, Filter, FilterError, Verdict};
pub use guid::canonical_id;
pub use origin::Origin;
pub use request::{IsSecret, Request};
pub use router::{Match, OrderingKey, Route, Router, Routing, Standing};
pub use source::{HubSources, Source};
pub use threads::{Busy, Decision, Incoming, MAX_KEPT_FIELD_BYTES, MessageRouter, Wanted, describe_failure, split};

/// A fixed seed, so that a property test fails the same way for everyone.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
