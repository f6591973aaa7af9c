//! Copying a hub's messages while it runs, and adding them to a hub again. The file's format is in
//! [`waystation_message::backup`].
//!
//! | File | Job |
//! |---|---|
//! | `walk` | Reading one destination's queues so that no moving message is missed |
//! | `restore` | Storing a file's messages, and remembering how far that has got |

mod restore;
mod walk;

pub use restore::{Allowance, Progress, Restore};
pub use walk::Walk;
