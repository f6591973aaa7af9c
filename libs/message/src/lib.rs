//! A message, and the plain values that go with it: ids, times, and the formats in which it is stored. This crate does
//! no I/O of its own, and knows nothing of NATS or Kubernetes.
//!
//! | File | Job |
//! |---|---|
//! | `envelope`, `attempts` | The bytes of a message, and of what has been tried with it |
//! | [`pack`] | Several envelopes in one record |
//! | [`compressed`] | A record that takes less room |
//! | [`backup`] | The file that holds a backup |
//! | `id`, `story_key` | The names of a destination, and of a message in history |
//! | `time`, `position` | When a message was stored, and where |
//! | [`timing`] | The durations that the hub's promises rest on |
//! | `queue`, `role`, `copy_state`, `tally` | Values that the services, the admin API and the console all name |

mod attempts;
pub mod backup;
pub mod compressed;
mod copy_state;
mod envelope;
mod id;
pub mod pack;
mod position;
mod queue;
mod role;
mod story_key;
mod tally;
mod text;
mod time;
pub mod timing;

pub use attempts::{AttemptLog, DeadReason};
pub use copy_state::CopyState;
pub use envelope::{CopyIdentity, Envelope, Message, RECORD_OVERHEAD};
pub use id::{DestinationId, IdError};
pub use position::Position;
pub use queue::{ENDPOINT, Lane, Queue};
pub use role::Role;
pub use story_key::StoryKey;
pub use tally::Tally;
pub use text::clip;
pub use time::Timestamp;
