//! The chart with real pods. `make test-cluster` runs it; docs/internals/testing.md says what it needs.

#![cfg(test)]

mod cluster;
mod console;
mod identity;
mod installation;
mod operating;
mod previous_release;
mod removal;
mod rolling;
mod teams;
mod upgrade;
