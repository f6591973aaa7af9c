//! Many dispatchers: ownership, the dispatcher parameters, hub-wide limits and ordered delivery.

mod blocked_keys;
mod broker;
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
mod restarts;
mod support;
