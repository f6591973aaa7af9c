//! The operating commands and the admin API behind them.
#![cfg(test)]

mod admin_api;
mod answers;
mod backup;
mod cancel;
mod console_api;
mod habits;
mod inspect;
mod moving;
mod openapi;
mod orphans;
mod purge;
mod replay;
mod restore;
mod retry;
mod status;
mod support;
