//! The NATS servers that a hub runs on: the one that `run` starts, and what the docs ask of an external one.

#![cfg(test)]

mod contract;
mod external;
mod own;
mod power_cuts;
mod repair_limits;
mod syncing;
