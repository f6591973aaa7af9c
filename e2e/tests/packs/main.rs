//! Messages that share a JetStream record behave like any others.

mod commands;
mod compression;
mod delivery;
mod support;
