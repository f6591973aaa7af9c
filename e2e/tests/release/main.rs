//! The release of held messages: purges, unreadable messages and reads that fail.

mod faults;
mod purge;
mod settling;
mod support;
