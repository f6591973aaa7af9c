//! Delivering to any HTTP API: templates, statuses, OAuth2, secret URLs, and the recipes that use them.
#![cfg(test)]

mod aws;
mod explain;
mod in_cluster;
mod issuer;
mod mixed_versions;
mod oauth2;
mod recipes;
mod saved_secrets;
mod sealing;
mod secret_url;
mod statuses;
mod support;
mod templates;
