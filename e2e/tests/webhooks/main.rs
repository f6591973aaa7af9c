//! Looking after receivers: pings, disabling, the hub's events, and the guide that uses them all.
#![cfg(test)]

mod disabling;
mod events;
mod guide;
mod ping;
