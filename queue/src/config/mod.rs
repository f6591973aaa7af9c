//! The published config, and its sealed credentials.

pub(crate) mod compiled;
pub(crate) mod route;
pub(crate) mod seal;
pub(crate) mod snapshot;
