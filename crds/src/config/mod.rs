//! Validated config. One fallible step makes each of these types from a resource, and nothing after it can be invalid.

mod destination;
mod egress;
mod filter;
mod policy;
#[cfg(test)]
mod routing_tests;
mod settings;
mod source;
mod values;

pub(crate) use destination::http_url;
pub use destination::{Auth, DestinationConfig, Ordering, is_hop_by_hop, router};
pub use egress::Egress;
pub use filter::Flaw;
pub use policy::{Retries, Storage, Tuning};
pub use settings::{Settings, signing_key};
