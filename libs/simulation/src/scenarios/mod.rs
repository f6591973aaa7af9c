//! Runs that each tell one story. The audit checks every step of these too.

mod audit_trail;
mod denials;
mod disabling;
mod idle;
mod packs;
mod purges;
mod room;

use std::time::Duration;

/// Longer than any test lasts.
const FOR_EVER: Duration = Duration::from_hours(1);
