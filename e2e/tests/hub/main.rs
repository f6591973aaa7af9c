//! Ingest, routing and delivery through the running binary, with manifests in files.
#![cfg(test)]

mod check;
mod config;
mod delivery;
mod demo;
mod errors;
mod fields;
mod formats;
mod holding;
mod idempotency;
mod import;
mod ingest;
mod loops;
mod non_durable;
mod offline;
mod removal;
mod repair;
mod routing;
mod run;
mod services;
mod storage;
mod support;
