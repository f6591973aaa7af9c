//! Fetching one issuer's keys. Each error is a sentence for the user.

use std::sync::Arc;

use futures::future::BoxFuture;
use serde::Deserialize;
use url::Url;
use waystation_crds::config::{Egress, KeySource, http_url};
use waystation_jwt::{InvalidKeySet, KeySet};

use crate::api_call::call;

/// Gets the text at a URL, under the egress rules and within limits on time and size.
pub type FetchDocument = Arc<dyn Fn(Url, Egress) -> BoxFuture<'static, Result<String, String>> + Send + Sync>;

pub(super) struct Fetcher {
    pub documents: Option<FetchDocument>,
    pub cluster: Option<kube::Client>,
    pub egress: Egress,
}

/// An OpenID discovery document.
#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

impl Fetcher {
    /// It gives `None` if the issuer lists no key that can be used.
    pub(super) async fn keys(&self, source: &KeySource) -> Result<Option<KeySet>, String> {
        let (issuer, keys) = match source {
            KeySource::Listed(issuer, url) => (issuer.clone(), self.get(url).await?),
            KeySource::Discovery(issuer, url) => {
                let discovery = Discovery::read(&self.get(url).await?)?;
                (issuer.clone(), self.get(&discovery.keys_url(issuer, url)?).await?)
            }
            // The document's own `jwks_uri` may be a public copy that the cluster cannot reach.
            KeySource::Cluster => (
                Discovery::read(&self.ask_cluster("/.well-known/openid-configuration").await?)?.issuer,
                self.ask_cluster("/openid/v1/jwks").await?,
            ),
        };
        match KeySet::published_by(&issuer, keys.as_bytes()) {
            Err(InvalidKeySet::NoUsableKey) => Ok(None),
            read => read.map(Some).map_err(|error| error.to_string()),
        }
    }

    async fn get(&self, url: &Url) -> Result<String, String> {
        self.documents.as_ref().ok_or("this operator has no HTTP client")?(url.clone(), self.egress.clone()).await
    }

    async fn ask_cluster(&self, path: &str) -> Result<String, String> {
        let client = self.cluster.as_ref().ok_or("the operator reads files, and has no cluster")?;
        let request = http::Request::get(path).body(Vec::new()).expect("the path is valid");
        call(client.request_text(request)).await.map_err(|error| error.to_string())
    }
}

impl Discovery {
    fn read(text: &str) -> Result<Self, String> {
        serde_json::from_str(text).or(Err("the answer is not an OpenID discovery document".into()))
    }

    fn keys_url(&self, issuer: &str, own_url: &Url) -> Result<Url, String> {
        if self.issuer != issuer {
            return Err(format!("the discovery document is that of the issuer {:?}", self.issuer));
        }
        let url = http_url(&self.jwks_uri).map_err(|cause| format!("the discovery document's jwks_uri {cause}"))?;
        let is_as_safe = url.scheme() == "https" || own_url.scheme() == "http";
        is_as_safe.then_some(url).ok_or_else(|| "the discovery document's jwks_uri is not https".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ISSUER: &str = "https://id.example";
    const KEYS: &str =
        r#"{"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE"}]}"#;

    /// Fetches from an issuer that has its keys at `/keys`, and this discovery document everywhere else.
    async fn fetch(
        source: fn(String, Url) -> KeySource,
        path: &str,
        issuer: &str,
        jwks_uri: &str,
    ) -> Result<bool, String> {
        let discovery = serde_json::json!({"issuer": issuer, "jwks_uri": jwks_uri}).to_string();
        let documents: FetchDocument = Arc::new(move |url, _| {
            Box::pin(std::future::ready(Ok(if url.path() == "/keys" { KEYS.into() } else { discovery.clone() })))
        });
        let fetcher = Fetcher { documents: Some(documents), cluster: None, egress: Egress::default() };
        let source = source(ISSUER.into(), format!("{ISSUER}{path}").parse().unwrap());
        fetcher.keys(&source).await.map(|keys| keys.is_some())
    }

    #[tokio::test]
    async fn a_discovery_document_must_be_the_issuers_own_and_lead_to_https() {
        let discover = async |issuer, jwks_uri| fetch(KeySource::Discovery, "/discovery", issuer, jwks_uri).await;
        assert_eq!(discover(ISSUER, "https://id.example/keys").await, Ok(true));
        assert!(
            discover("https://other.example", "https://id.example/keys").await.unwrap_err().contains("other.example")
        );
        assert!(discover(ISSUER, "http://id.example/keys").await.unwrap_err().contains("is not https"));
    }

    #[tokio::test]
    async fn listed_keys_need_no_discovery_document() {
        assert_eq!(fetch(KeySource::Listed, "/keys", "https://other.example", "").await, Ok(true));
    }
}
