//! What happened to each message.
//!
//! Pods write *entries*, many to a record. Each entry is filed under the ten seconds in which its message was
//! accepted, which is called a *slot*, however much later the entry is made. So the records of one slot hold the whole
//! *story* of each of its messages, and a search needs no join across time.
//!
//! | File | Job |
//! |---|---|
//! | `entry` | What history stores |
//! | `store`, `streams` | The streams, their subjects and their sizes |
//! | `batch`, `recorder` | Packing entries into records, and writing them in the background |
//! | `bodies` | Storing a message's headers and body before its sender is answered, and reading them back |
//! | `index` | When the messages were accepted whose ids do not tell |
//! | `walk`, `found`, `reader` | Reading the stories of a range of time, or of some ids |
//! | `raw_story`, `repeats` | Keeping a story within its size, and telling which arrivals are one message |
//! | `story`, `evidence` | Making a story of entries, and checking it against the queues |

mod batch;
mod bodies;
mod entry;
mod evidence;
mod found;
mod index;
mod raw_story;
mod reader;
mod recorder;
mod repeats;
mod store;
mod story;
mod streams;
mod walk;

pub use batch::Batch;
pub use entry::{
    Arrival, Attempt, AttemptResult, BodyPlace, Entry, Fact, Placement, Reception, Routing, Step, UserAction, entries,
};
pub use raw_story::RawStory;
pub use reader::Reader;
pub use recorder::Recorder;
pub use repeats::{Arrivals, Keyed};
pub use store::HistoryStore;
pub use story::{Delivery, Story};
pub use streams::HistoryStream;
pub use walk::{Order, Slice, Walk};
