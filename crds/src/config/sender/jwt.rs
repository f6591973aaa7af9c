//! Whose JSON Web Tokens a sender may post with.

use std::collections::BTreeMap;
use std::fmt;

use url::Url;

use crate::Invalid;
use crate::config::account::{account_name, audience};
use crate::config::address::{has_login, http_url};
use crate::invalid::{compile_each, require};
use crate::resource::JwtSpec;

/// The audience of the tokens that pods post with.
const INGEST_AUDIENCE: &str = "waystation-ingest";
const MAX_CLAIMS: usize = 8;
const MAX_VALUES: usize = 64;
/// These claims are the same for callers that have nothing to do with each other.
const SHARED_CLAIMS: [&str; 11] =
    ["acr", "amr", "aud", "email_verified", "exp", "iat", "idtyp", "iss", "nbf", "typ", "ver"];

/// What a token must say.
#[derive(Clone, Debug, PartialEq)]
pub struct Jwt {
    /// Whose keys sign it.
    pub keys: KeySource,
    /// Its `aud`.
    pub audience: String,
    /// The values that each of these claims may have.
    pub claims: BTreeMap<String, Vec<String>>,
}

/// Where an issuer's public keys are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum KeySource {
    /// The cluster's API server has them.
    Cluster,
    /// The issuer's discovery document, which is at this URL, says where.
    Discovery(String, Url),
    /// The issuer has them at this URL.
    Listed(String, Url),
}

/// It is the name under which the keys are published, so it differs for any two sources, and from any sender's name.
impl fmt::Display for KeySource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("the keys of the cluster"),
            Self::Discovery(issuer, _) => write!(f, "the keys of {issuer:?}"),
            Self::Listed(issuer, url) => write!(f, "the keys of {issuer:?} at {url}"),
        }
    }
}

impl Jwt {
    pub(super) fn compile(spec: &JwtSpec) -> Result<Self, Invalid> {
        let issuer = audience("issuer", &spec.issuer)?;
        let keys = match &spec.jwks_url {
            Some(url) => KeySource::Listed(issuer, url_without_login("jwksUrl", url)?),
            None => {
                let document = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
                let url = url_without_login("issuer", &document)
                    .or(Err(Invalid::new("issuer", "is not a URL, so give jwksUrl")))?;
                KeySource::Discovery(issuer, url)
            }
        };
        require(spec.claims.len() <= MAX_CLAIMS, "claims", format_args!("may have {MAX_CLAIMS} entries"))?;
        for (name, values) in &spec.claims {
            let field = format!("claims[{name:?}]");
            require(!values.is_empty(), &field, "must list a value")?;
            compile_each(&field, values, MAX_VALUES, |value| audience("", value))?;
        }
        let names_caller = spec.claims.keys().any(|name| !SHARED_CLAIMS.contains(&name.as_str()));
        let cause = "needs a claim that names the caller, such as sub or email: an issuer signs for all its users";
        require(names_caller, "claims", cause)?;
        Ok(Self { keys, audience: audience("audience", &spec.audience)?, claims: spec.claims.clone() })
    }

    /// The tokens of these ServiceAccounts, each written as `namespace/name`.
    pub(super) fn of_accounts(accounts: &[String]) -> Result<Self, Invalid> {
        require(!accounts.is_empty(), "serviceAccounts", "must not be empty")?;
        let subjects = compile_each("serviceAccounts", accounts, MAX_VALUES, |account| {
            let (namespace, name) =
                account.split_once('/').ok_or_else(|| Invalid::new("", "must be namespace/name"))?;
            Ok(format!("system:serviceaccount:{}:{}", account_name("", namespace)?, account_name("", name)?))
        })?;
        Ok(Self {
            keys: KeySource::Cluster,
            audience: INGEST_AUDIENCE.into(),
            claims: [("sub".into(), subjects)].into(),
        })
    }
}

/// A URL that is stored and shown in clear.
pub(super) fn url_without_login(field: &str, text: &str) -> Result<Url, Invalid> {
    let url = http_url(text).map_err(|cause| Invalid::new(field, cause))?;
    require(!has_login(&url), field, "cannot have a user or a password")?;
    Ok(url)
}
