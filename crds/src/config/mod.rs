//! Validated config. One fallible step makes each of these types from a resource, and nothing after it can be invalid.

mod account;
mod address;
mod audience;
mod auth;
mod aws;
mod batch;
mod destination;
mod egress;
mod filter;
mod flaw;
mod header_list;
mod headers;
mod history;
mod policy;
pub mod removed_reads;
mod request;
#[cfg(test)]
mod routing_tests;
mod sender;
mod sender_headers;
mod settings;
mod signing;
mod source;
mod statuses;
mod tenant;
#[cfg(test)]
mod undecided_tests;
mod values;

pub use account::{ADMIN_AUDIENCE, Account};
pub use address::{Address, http_url, public_url};
pub use auth::{Auth, ClientProof, OAuth2};
pub use aws::{Aws, AwsIdentity};
pub use batch::Batch;
pub use destination::{DestinationConfig, Ordering, router, search_router};
pub use egress::Egress;
pub use flaw::Flaw;
pub use header_list::HeaderList;
pub use history::HistorySettings;
pub use policy::{Retries, Storage, Tuning};
pub use sender::{
    Algorithm, AmbiguousPath, FixedBody, HEALTH_PATH, Handshake, Jwt, KeyForm, KeySource, Response, Sender, SenderKey,
    Signature, SignatureList, TIMESTAMP, TokenPlace, Verification, decode_base64, senders_at, signing_key,
};
pub use sender_headers::{Forwarding, why_removed};
pub use settings::Settings;
pub use signing::SigningKey;
pub use statuses::{Meaning, Statuses};
pub use tenant::{Tenant, Tenants, require_choices};
