//! Resources from files, in place of a cluster.
//!
//! `paths` reads the files, and `manifests` turns them into resources. `check` validates those offline, `startup`
//! compares them with what the last run left, and `operate` keeps the hub in line with them.

mod check;
mod manifests;
mod operate;
mod paths;
mod startup;

pub use check::Checked;
pub use manifests::Manifests;
pub use operate::Options;
pub use paths::ReadError;
pub use startup::{Leftovers, Removed};
