//! What the routes know of their caller.

use std::sync::Arc;

use waystation_crds::config::DestinationConfig;
use waystation_message::Envelope;

use super::grants::Reach;
use super::limits::Places;
use super::logins::Logins;
use super::rbac::User;
use crate::error::ApiError;

/// Who calls, before any right has been checked.
#[derive(Clone)]
pub(crate) enum Identity {
    /// Someone on loopback. The text stands for them in the audit trail.
    Owner(&'static str),
    /// Someone who has signed in, and what can check their login again.
    SignedIn(User, Arc<Logins>),
}

/// A caller who has what the route needs.
#[derive(Clone)]
pub(crate) struct Caller {
    /// Their name in the audit trail.
    pub name: String,
    /// The destinations that the answer may tell of.
    pub reach: Reach,
    /// Why they may not choose messages by their content, if they may not.
    pub(super) refusal_to_read: Option<ApiError>,
    /// They are only held.
    pub(super) _places: Places,
}

impl Caller {
    pub(super) fn owner(name: &str) -> Self {
        Self { name: name.into(), reach: Reach::Everything, refusal_to_read: None, _places: Arc::default() }
    }

    /// Fails unless the caller of an action may also read that destination's messages.
    pub(crate) fn require_right_to_read(&self) -> Result<(), ApiError> {
        let explain = |refusal: &ApiError| {
            let detail = format!("choosing messages by their content is reading them: {}", refusal.detail);
            Err(ApiError::new(refusal.status, detail))
        };
        self.refusal_to_read.as_ref().map_or(Ok(()), explain)
    }

    /// A message's headers. A team sees none that is kept from all of its `destinations` which the message went to.
    pub(crate) fn headers_of(&self, message: &Envelope, destinations: &[DestinationConfig]) -> Vec<(String, String)> {
        let is_shown = |name| {
            self.reach.is_everything() || destinations.iter().any(|destination| !destination.forwarding.is_secret(name))
        };
        let headers = message.headers();
        let shown = headers.iter().filter(|(name, _)| is_shown(name));
        shown.map(|(name, value)| (name.to_string(), String::from_utf8_lossy(value.as_bytes()).into())).collect()
    }
}
