//! The file that holds a backup of a hub's messages.
//!
//! | File | Job |
//! |---|---|
//! | `frame` | The file's format |
//! | `file` | Writing a file, checking one, and reading each of its messages once |

mod file;
mod frame;
#[cfg(test)]
mod tests;

pub use file::{Backup, BackupWriter, Messages};
pub use frame::{BadFile, Cut, Frame, Saved, Source, VERSION};
