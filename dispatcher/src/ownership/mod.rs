//! Who owns a destination: each dispatcher pod claims its share, runs a task for each, and hands them over.
//!
//! | File | Job |
//! |---|---|
//! | `supervisor` | Compares who owns what with who should, and claims, starts, stops and releases |
//! | `spread` | Says which pod should own what |
//! | `task` | Runs a destination's worker or the releaser |

mod spread;
mod supervisor;
mod task;

pub use supervisor::run;
