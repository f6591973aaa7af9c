//! Leases, owners, reports and commands between pods.

pub(crate) mod cluster_state;
pub mod control;
pub(crate) mod member;
pub(crate) mod report;
