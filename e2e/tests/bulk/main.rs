//! Bulk data: batches, splitting, compression, expiry, and the stores that take them.
#![cfg(test)]

mod batches;
mod expiry;
mod recipes;
mod splitting;
mod stores;
mod support;
