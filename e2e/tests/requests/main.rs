//! Delivering to any HTTP API: templates, statuses, OAuth2, secret URLs, and the recipes that use them.
#![cfg(test)]

mod explain;
mod statuses;
mod support;
mod templates;
