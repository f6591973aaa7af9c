//! Elastic queues, the pool that they share, and idle destinations.

#![cfg(test)]

mod backup;
mod faults;
mod growth;
mod idle;
mod lowering;
mod room;
mod sharing;
mod support;
mod upgrade;
