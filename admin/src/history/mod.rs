//! The admin API's calls about history.
//!
//! | File | Job |
//! |---|---|
//! | `view` | Opening history for one request |
//! | `selector`, `cursor` | Which messages a request is about, and where its next page or step begins |
//! | `group` | Taking stories a few at a time, so that their bodies fit in memory |
//! | `search`, `tell`, `describe` | Finding stories or the one at an address, and writing them as JSON |
//! | `resend`, `choice` | Queueing messages from history, and choosing which |

mod choice;
mod cursor;
mod describe;
mod group;
mod resend;
mod search;
mod selector;
mod tell;
mod view;

pub(crate) use self::resend::{Resending, resend};
pub(crate) use self::search::search;
pub(crate) use self::tell::{content, story, where_it_went};
pub(crate) use self::view::settings;
