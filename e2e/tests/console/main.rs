//! The console, in a real headless Chromium.
#![cfg(test)]

mod access;
mod command;
mod incident;
mod live;
mod markup;
mod receivers;
mod restarts;
mod support;
mod tickets;
mod truth;
