//! Actions that change messages are finished, counted and recorded whoever dies, and leave other messages alone.

#![cfg(test)]

mod deaths;
mod purge_end;
mod room;
mod support;
