//! The secrets that travel in the config. They are stored only sealed.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waystation_crds::config::DestinationConfig;
use waystation_queue::Queues;

/// A destination's decrypted credentials. It does not implement `Debug`, so that it cannot be logged.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Credentials {
    /// The whole URL, if any of it is secret.
    pub url: Option<String>,
    /// A header's name and value.
    pub header: Option<(String, String)>,
    /// The certificates to trust, in PEM.
    pub ca: Option<String>,
    /// A certificate chain and its key, in PEM.
    pub identity: Option<(String, String)>,
    /// The keys that each request is signed with.
    pub signing_keys: Vec<Vec<u8>>,
    /// The OAuth2 client's secret. It is left out when there is none, so that the rest seals as in the first release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_secret: Option<String>,
    /// The keys for AWS, if they come from a Secret. They are left out in the same way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsKeys>,
}

/// The keys that requests to AWS are signed with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AwsKeys {
    /// The access key's id.
    pub id: String,
    /// The secret access key.
    pub secret: String,
    /// Temporary keys have this too.
    pub session_token: Option<String>,
}

impl Credentials {
    /// The context in which they are sealed. It names every place that they are sent to, so whoever can write to NATS
    /// still cannot have them sent elsewhere.
    pub fn context(config: &DestinationConfig) -> String {
        format!("{} {}", Queues::hash_of(&config.id), config.audience())
    }
}

/// Each sender's keys, and each issuer's, by name. A sender whose Secrets are all unusable has none.
pub type SenderSecrets = BTreeMap<String, Vec<Vec<u8>>>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_without_a_new_part_are_written_as_in_the_first_release() {
        let written = serde_json::json!(Credentials::default()).to_string();
        assert_eq!(written, r#"{"ca":null,"header":null,"identity":null,"signingKeys":[],"url":null}"#);
    }
}
