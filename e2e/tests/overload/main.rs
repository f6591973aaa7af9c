//! More work than a pod can do at once: ingest's limit on copies, and a dispatcher's limit on connections.
#![cfg(test)]

mod connections;
mod copies;
