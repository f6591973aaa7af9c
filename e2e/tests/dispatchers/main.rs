//! Many dispatchers: ownership, the dispatcher parameters, hub-wide limits and ordered delivery.
#![cfg(test)]

mod blocked_keys;
mod clock;
mod connections;
mod hanging;
mod keyed;
mod limits;
mod memory;
mod ordering;
mod ownership;
mod parameters;
mod probes;
mod release;
mod restarts;
mod support;
