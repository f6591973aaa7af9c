//! The config that the operator publishes, and that each pod compiles.
//!
//! | File | Job |
//! |---|---|
//! | `snapshot`, `entry` | The config as it is stored, and one destination in it |
//! | `credentials`, `seal` | The secrets in it, and their encryption |
//! | `compiled`, `target` | The same, ready for a pod to use |
//! | `routed`, `fit` | Where one message goes, and the limit on its copies |
//! | `search` | The filters that the admin API runs on messages from history |

pub(crate) mod compiled;
pub(crate) mod credentials;
pub(crate) mod entry;
pub(crate) mod error;
mod fit;
pub(crate) mod routed;
pub(crate) mod seal;
pub(crate) mod search;
pub(crate) mod snapshot;
pub(crate) mod target;
