//! Resources from a cluster.
//!
//! | File | Job |
//! |---|---|
//! | `leader` | Stands for election, and runs the reconciler for each term |
//! | `election` | The Lease, and the deadline that ends a term |
//! | `object`, `cache`, `view` | One watched object, all of them, and the same at one moment |
//! | `deletion` | Asking the API server whether something is really gone |
//! | `finalizers`, `uninstall` | Holding a Destination back until it has drained, and letting all go |
//! | `status`, `conditions`, `events` | Writing status and Events |
//! | `account_tokens` | Requesting ServiceAccounts' tokens for the dispatchers |
//! | `secrets` | The Secrets that are generated once for an installation |

mod account_tokens;
mod cache;
mod conditions;
mod deletion;
mod election;
mod events;
mod finalizers;
mod leader;
mod object;
mod scope;
mod secrets;
mod status;
mod uninstall;
mod view;

pub use leader::{Options, operate};
pub use scope::{READ_TIMEOUT, Scope};
pub use secrets::{create_password, keys_in_secrets};
pub use uninstall::release;

pub use crate::api_call::{CallError, call};
