//! Upgrades from earlier releases, and the way back. `scripts/released.sh` builds those releases.
//!
//! An upgrade of real pods is in `tests/cluster/previous_release.rs`.

#![cfg(test)]

mod file_hub;
mod first_release;
mod rollback;
mod rolling;
mod scene;
