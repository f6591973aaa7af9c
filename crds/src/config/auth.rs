//! Validates a destination's `auth`.

use std::collections::BTreeMap;

use http::HeaderName;
use url::Url;

use super::account::Account;
use super::address::{has_login, http_url};
use super::aws::{Aws, AwsIdentity};
use super::headers::settable_header;
use super::values::secret_ref;
use crate::Invalid;
use crate::invalid::{compile_each, require};
use crate::resource::{AuthSpec, OAuth2Auth, OAuth2Style, SecretRef};

const MAX_SCOPES: usize = 64;
const MAX_PARAMS: usize = 16;
const MAX_VALUE_BYTES: usize = 1024;

/// The parameters of a request for a token that `params` cannot set, each with what to do instead.
const RESERVED_PARAMS: [(&str, &str); 4] = [
    ("grant_type", "is always client_credentials"),
    ("client_id", "is given by clientId: for an endpoint that needs it in the form, set style to Body"),
    ("client_secret", "would be stored in clear: use secretRef, and set style to Body"),
    ("scope", "is given by scopes"),
];

/// The credentials that are sent with each request.
#[derive(Clone, Debug)]
pub enum Auth {
    /// `Authorization: Bearer`, with this token.
    Bearer(SecretRef),
    /// `Authorization: Basic`, with this user and password.
    Basic(String, SecretRef),
    /// This header, with the secret as its value.
    Header(HeaderName, SecretRef),
    /// `Authorization: Bearer`, with a token that this client fetches.
    OAuth2(Box<OAuth2>),
    /// `Authorization: Bearer`, with a token of this account.
    ServiceAccount(Account),
    /// A signature for AWS.
    Aws(Box<Aws>),
}

/// An OAuth2 client that gets its tokens by the client credentials grant.
#[derive(Clone, Debug)]
pub struct OAuth2 {
    /// Where tokens are fetched. It has no user or password.
    pub token_url: Url,
    /// The client's id.
    pub client_id: String,
    /// How the client proves who it is.
    pub proof: ClientProof,
    /// The scopes to ask for.
    pub scopes: Vec<String>,
    /// Further parameters of the request for a token.
    pub params: BTreeMap<String, String>,
}

/// How an OAuth2 client proves who it is.
#[derive(Clone, Debug)]
pub enum ClientProof {
    /// With this secret, which is sent in this place.
    Secret(SecretRef, OAuth2Style),
    /// With a token of this account as its assertion (RFC 7523).
    Assertion(Account),
}

impl Auth {
    pub(super) fn compile(spec: &AuthSpec) -> Result<Self, Invalid> {
        let secret =
            |kind: &str, given| secret_ref(given).map_err(|invalid| invalid.under(format!("{kind}.secretRef")));
        match (&spec.bearer, &spec.basic, &spec.header, &spec.oauth2, &spec.service_account, &spec.aws) {
            (Some(bearer), None, None, None, None, None) => Ok(Self::Bearer(secret("bearer", &bearer.secret_ref)?)),
            (None, Some(basic), None, None, None, None) => {
                require(!basic.username.contains(':'), "basic.username", "must not contain a colon")?;
                Ok(Self::Basic(basic.username.clone(), secret("basic", &basic.secret_ref)?))
            }
            (None, None, Some(header), None, None, None) => {
                Ok(Self::Header(settable_header("header.name", &header.name)?, secret("header", &header.secret_ref)?))
            }
            (None, None, None, Some(client), None, None) => {
                Ok(Self::OAuth2(Box::new(OAuth2::compile(client).map_err(|invalid| invalid.under("oauth2"))?)))
            }
            (None, None, None, None, Some(account), None) => {
                Account::compile(account).map(Self::ServiceAccount).map_err(|invalid| invalid.under("serviceAccount"))
            }
            (None, None, None, None, None, Some(aws)) => {
                Ok(Self::Aws(Box::new(Aws::compile(aws).map_err(|invalid| invalid.under("aws"))?)))
            }
            _ => Err(Invalid::new("", "give exactly one of bearer, basic, header, oauth2, serviceAccount and aws")),
        }
    }

    /// The account whose tokens it needs, if it needs any.
    pub fn account(&self) -> Option<&Account> {
        match self {
            Self::ServiceAccount(account) => Some(account),
            Self::OAuth2(client) if let ClientProof::Assertion(account) = &client.proof => Some(account),
            Self::Aws(aws) if let AwsIdentity::Role { account, .. } = &aws.identity => Some(account),
            _ => None,
        }
    }
}

impl OAuth2 {
    fn compile(spec: &OAuth2Auth) -> Result<Self, Invalid> {
        let token_url = http_url(&spec.token_url).map_err(|cause| Invalid::new("tokenUrl", cause))?;
        let has_secret = has_login(&token_url) || token_url.query_pairs().any(|(name, _)| name == "client_secret");
        require(!has_secret, "tokenUrl", "has a credential that would be stored in clear: use clientId and secretRef")?;
        require(spec.params.len() <= MAX_PARAMS, "params", format_args!("may have {MAX_PARAMS} entries"))?;
        for (name, value) in &spec.params {
            let field = format!("params[{name:?}]");
            if let Some((_, advice)) = RESERVED_PARAMS.into_iter().find(|(reserved, _)| reserved == name) {
                return Err(Invalid::new(field, advice));
            }
            short_text(&field, name)?;
            require(value.len() <= MAX_VALUE_BYTES, &field, format_args!("may have {MAX_VALUE_BYTES} bytes"))?;
        }
        Ok(Self {
            token_url,
            client_id: short_text("clientId", &spec.client_id)?,
            proof: ClientProof::compile(spec)?,
            scopes: compile_each("scopes", &spec.scopes, MAX_SCOPES, |scope| short_text("", scope))?,
            params: spec.params.clone(),
        })
    }
}

impl ClientProof {
    fn compile(spec: &OAuth2Auth) -> Result<Self, Invalid> {
        match (&spec.secret_ref, &spec.service_account) {
            (Some(secret), None) => {
                let secret = secret_ref(secret).map_err(|invalid| invalid.under("secretRef"))?;
                Ok(Self::Secret(secret, spec.style.unwrap_or(OAuth2Style::Basic)))
            }
            (None, Some(account)) => {
                require(spec.style.is_none(), "style", "is only for secretRef: an assertion is always in the form")?;
                let sets_assertion = spec.params.keys().any(|name| name.starts_with("client_assertion"));
                require(!sets_assertion, "params", "cannot set the assertion, which serviceAccount gives")?;
                Account::compile(account).map(Self::Assertion).map_err(|invalid| invalid.under("serviceAccount"))
            }
            _ => Err(Invalid::new("", "give exactly one of secretRef and serviceAccount")),
        }
    }
}

fn short_text(field: &str, text: &str) -> Result<String, Invalid> {
    require(
        (1..=MAX_VALUE_BYTES).contains(&text.len()),
        field,
        format_args!("must have 1 to {MAX_VALUE_BYTES} bytes"),
    )?;
    require(!text.contains(char::is_control), field, "has a line break or another control character")?;
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_error_of_a_client_names_its_field_and_no_credential() {
        for (field, value, error) in [
            ("tokenUrl", json!("login.test"), "oauth2.tokenUrl: must start with http"),
            ("tokenUrl", json!("https://id:hunter2@login.test"), "oauth2.tokenUrl: has a credential"),
            ("tokenUrl", json!("https://login.test?client_secret=hunter2"), "oauth2.tokenUrl: has a credential"),
            ("clientId", json!(""), "oauth2.clientId: must have 1 to"),
            ("clientId", json!("id\n"), "oauth2.clientId: has a line break"),
            ("secretRef", json!({"name": "a", "key": ""}), "oauth2.secretRef.key: must have"),
            ("scopes", json!(["read", ""]), "oauth2.scopes[1]: must have"),
            (
                "params",
                json!({"client_secret": "hunter2"}),
                "oauth2.params[\"client_secret\"]: would be stored in clear",
            ),
        ] {
            let mut client =
                json!({"tokenUrl": "https://login.test", "clientId": "id", "secretRef": {"name": "a", "key": "b"}});
            client[field] = value;
            let found =
                Auth::compile(&serde_json::from_value(json!({"oauth2": client})).unwrap()).unwrap_err().to_string();
            assert!(found.starts_with(error) && !found.contains("hunter2"), "{found}");
        }
    }
}
