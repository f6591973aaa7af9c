//! The pages. Each asks the admin API for what it shows, and keeps nothing.

pub(crate) mod action;
mod attention;
pub(crate) mod content;
pub(crate) mod destination;
mod destination_list;
pub(crate) mod message;
pub(crate) mod messages;
pub(crate) mod overview;
mod queue_list;
pub(crate) mod resend;
pub(crate) mod route;
mod timeline;
