//! `backup` and `restore`.

mod file;
mod link;
mod restore;
mod save;

pub(super) use restore::{RestoreArgs, restore};
pub(super) use save::{BackupArgs, backup};
