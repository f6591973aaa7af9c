//! Several messages in one JetStream record.
//!
//! NATS's costs are per record, and a sync most of all. So the messages that come for a queue while a write to it is
//! under way go into one record, a *pack*. A pack is never rewritten. It is removed when all its messages are settled,
//! and if that takes long, a note of those that are settled is stored beside it. The bytes of a pack are in
//! [`waystation_message::pack`].
//!
//! | File | Job |
//! |---|---|
//! | `packer` | Gathering new messages into packs |
//! | `open` | What a queue's owner knows of the packs that it has begun |
//! | `notes` | The stored notes of which parts are settled, and removing a pack once all are |
//! | `length` | Counting a queue's messages, and not its records |

pub(crate) mod length;
pub(crate) mod notes;
pub(crate) mod open;
pub(crate) mod packer;
