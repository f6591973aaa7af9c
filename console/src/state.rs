//! What all of the console's requests share.

use std::net::SocketAddr;

use futures::future::BoxFuture;
use waystation_api::Client;

use crate::access::Access;
use crate::actions::Job;
use crate::offers::Offers;
use crate::recent::Recent;

/// A request as the reader has typed it, to try its route.
#[derive(Clone, Default, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Pasted {
    pub request: String,
    pub sender: String,
    /// Only the destinations that have this in their id are listed.
    pub find: String,
}

/// Says whether the peer at an address may use the console on a port.
pub type Admits = fn(SocketAddr, u16) -> BoxFuture<'static, bool>;

/// One running console.
pub(crate) struct Console {
    /// The admin API, for a page that someone is waiting for.
    pub admin: Client,
    /// The same, for an action, which may take long.
    pub patient_admin: Client,
    pub access: Access,
    pub admits: Option<Admits>,
    pub jobs: Recent<Job>,
    /// The requests whose routes have been tried.
    pub trials: Recent<Pasted>,
    pub offers: Offers,
}
