//! The admin API's server. The operator's process runs it.
//!
//! | File | Job |
//! |---|---|
//! | `access` | Who may call |
//! | `audit` | Recording who has done what |
//! | `server`, `error` | The function that answers each route, and its refusals |
//! | `subject` | Finding the queues that a request is about, and asking their owner |
//! | `status`, `charts`, `routing`, `explain`, `inspect`, `paging` | The calls that change nothing |
//! | `retry`, `cancel`, `purge`, `replay` | The calls that change messages |
//! | `ping`, `enable` | The calls that look after a receiver |
//! | `action`, `finisher` | Seeing each of those to its end |
//! | `history` | Searching history, and resending from it |
//! | `backup` | Making and restoring backups |

mod access;
mod action;
mod audit;
mod backup;
mod cancel;
mod charts;
mod enable;
mod error;
mod explain;
mod finisher;
mod history;
mod inspect;
mod paging;
mod ping;
mod purge;
mod replay;
mod retry;
mod routing;
mod server;
mod status;
mod subject;

pub use access::{Callers, is_owner_or_root};
pub use explain::{Question, explain};
pub use finisher::finish_action;
pub use server::{routes_of_owner, serve, serve_signed_in};
