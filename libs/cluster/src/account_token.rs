//! How a destination's owner gets a ServiceAccount's token. Only the operator may call the API server, so it is asked.
//!
//! The request names the destination and nothing else: the operator knows its account and its audience. The answer
//! is sealed like the destination's credentials, so it opens only for a dispatcher that would send it to the same place.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use waystation_crds::config::DestinationConfig;
use waystation_jetstream::{Error, LONG_TIMEOUT, Nats, encode, parse};
use waystation_queue::Queues;

use crate::config::credentials::Credentials;
use crate::config::seal::{Sealed, SealingKey};

/// A token. It does not implement `Debug`, so that it cannot be logged.
#[derive(Serialize, Deserialize)]
pub struct AccountToken {
    /// The token.
    pub text: String,
    /// For how long it is valid.
    pub lifetime: Duration,
}

/// The subject of the requests. A request's payload is the hash of a destination's queues.
pub fn subject(nats: &Nats) -> String {
    format!("{}.account-token", nats.prefix())
}

fn context(config: &DestinationConfig) -> String {
    format!("token {}", Credentials::context(config))
}

/// The operator's answer, which has the token or else the cause.
pub fn answer(key: &SealingKey, granted: Result<(&DestinationConfig, AccountToken), String>) -> Bytes {
    encode(&granted.map(|(config, token)| key.seal(&context(config), &token)))
}

/// Where one destination's tokens come from.
pub struct AccountTokens {
    queues: Queues,
    key: SealingKey,
    context: String,
}

impl AccountTokens {
    pub(crate) fn new(queues: &Queues, config: &DestinationConfig, key: &SealingKey) -> Self {
        Self { queues: queues.clone(), key: key.clone(), context: context(config) }
    }

    /// Asks for a new token. The error is a sentence for the user.
    pub async fn request(&self) -> Result<AccountToken, String> {
        let nats = self.queues.nats();
        let answer = nats.request(subject(nats).into(), None, self.queues.hash().to_owned().into(), LONG_TIMEOUT).await;
        let sealed = match answer.and_then(|answer| parse::<Result<Sealed, String>>(&answer)) {
            Ok(granted) => granted?,
            Err(Error::NoResponders) => return Err("no operator leads the hub in a cluster".into()),
            Err(error) => return Err(format!("the operator cannot be asked: {error}")),
        };
        self.key.open(&self.context, &sealed).ok_or_else(|| "the operator has another config of the destination".into())
    }
}
