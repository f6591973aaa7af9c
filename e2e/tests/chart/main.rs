//! The chart, its alerts and its dashboard, and the workflows: all that can be shown without running a pod.

#![cfg(test)]

mod audit;
mod files;
mod full_disk;
mod gitops;
mod guard;
mod helm;
mod identity;
mod install;
mod monitoring;
mod nats_pods;
mod network;
mod pod;
mod procedures;
mod render;
mod rights;
mod service_account;
mod shared_hub;
mod sign_in;
mod syncing;
mod tenants;
mod traces;
