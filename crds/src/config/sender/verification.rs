//! How each scheme's proof is checked. Most providers' schemes are one token or one signature, under their own names.

use http::HeaderName;
use waystation_routing::Source;

use super::fields::{proof_header, short_text};
use super::jwt::{Jwt, url_without_login};
use super::key::KeyForm;
use super::signature::{Signature, SignatureList};
use crate::Invalid;
use crate::invalid::require;
use crate::resource::{SenderScheme, SenderSpec, TokenSpec};

/// How a sender's proof is checked.
#[derive(Clone, Debug, PartialEq)]
pub enum Verification {
    /// Every request to the sender's path is taken.
    None,
    /// `Authorization: Bearer` has one of the secrets.
    Bearer,
    /// `Authorization: Basic` has the user's name, and one of the secrets as the password.
    Basic {
        /// The user's name.
        username: String,
    },
    /// One of the secrets is in this place.
    Token(TokenPlace),
    /// One header has signatures, and another may have a time.
    Signature(Signature),
    /// One header lists a time and any number of signatures.
    SignatureList(&'static SignatureList),
    /// Three headers have an id, a time and any number of signatures.
    StandardWebhooks,
    /// The request has a token in this place, or is signed as in Standard Webhooks.
    TokenOrStandardWebhooks(TokenPlace),
    /// `Authorization: Bearer` has a JSON Web Token.
    Jwt(Jwt),
    /// The URL and the form's fields are signed.
    Twilio {
        /// The hub's public URL, with its port and without it. Twilio signs either.
        roots: [String; 2],
    },
    /// The body has a signature of a time and a token, which are in it too.
    Mailgun,
    /// Each item in the body has one of the secrets.
    MicrosoftGraph,
}

/// Where a request has its token.
#[derive(Clone, Debug, PartialEq)]
pub enum TokenPlace {
    /// The token is the whole value of this header.
    Header(HeaderName),
    /// The token is the value of this query parameter.
    Query(String),
}

impl Verification {
    pub(super) fn compile(spec: &SenderSpec) -> Result<Self, Invalid> {
        let token = scheme_field(spec, "token", &spec.token, SenderScheme::Token)?;
        let username = scheme_field(spec, "username", &spec.username, SenderScheme::Basic)?;
        let hmac = scheme_field(spec, "hmac", &spec.hmac, SenderScheme::Hmac)?;
        let jwt = scheme_field(spec, "jwt", &spec.jwt, SenderScheme::Jwt)?;
        let accounts = scheme_field(spec, "serviceAccounts", &spec.service_accounts, SenderScheme::ServiceAccount)?;
        let url = scheme_field(spec, "publicUrl", &spec.public_url, SenderScheme::Twilio)?;
        let checked = "the scheme's own field has been found above";
        Ok(match spec.scheme {
            SenderScheme::None => Self::None,
            SenderScheme::Bearer => Self::Bearer,
            SenderScheme::Basic => Self::Basic { username: user_name(username.expect(checked))? },
            SenderScheme::Token => {
                Self::Token(TokenPlace::compile(token.expect(checked)).map_err(|invalid| invalid.under("token"))?)
            }
            SenderScheme::Hmac => {
                Self::Signature(Signature::compile(hmac.expect(checked)).map_err(|invalid| invalid.under("hmac"))?)
            }
            SenderScheme::Jwt => Self::Jwt(Jwt::compile(jwt.expect(checked)).map_err(|invalid| invalid.under("jwt"))?),
            SenderScheme::ServiceAccount => Self::Jwt(Jwt::of_accounts(accounts.expect(checked))?),
            SenderScheme::Twilio => Self::Twilio { roots: roots(url.expect(checked))? },
            SenderScheme::Mailgun => Self::Mailgun,
            SenderScheme::MicrosoftGraph => Self::MicrosoftGraph,
            SenderScheme::Stripe => Self::SignatureList(&SignatureList::STRIPE),
            SenderScheme::Paddle => Self::SignatureList(&SignatureList::PADDLE),
            SenderScheme::StandardWebhooks => Self::StandardWebhooks,
            SenderScheme::GitLab => {
                Self::TokenOrStandardWebhooks(TokenPlace::Header(HeaderName::from_static("x-gitlab-token")))
            }
            SenderScheme::GitHub | SenderScheme::Meta => Self::Signature(Signature::github()),
            SenderScheme::Shopify => Self::Signature(Signature::shopify()),
            SenderScheme::Slack => {
                Self::Signature(Signature::version_zero("x-slack-signature", "x-slack-request-timestamp"))
            }
            SenderScheme::Zoom => Self::Signature(Signature::version_zero("x-zm-signature", "x-zm-request-timestamp")),
            SenderScheme::SendGrid => Self::Signature(Signature::sendgrid()),
            SenderScheme::Discord => Self::Signature(Signature::discord()),
        })
    }

    /// Where a request may have a token that must be removed.
    pub fn token_place(&self) -> Option<&TokenPlace> {
        match self {
            Self::Token(place) | Self::TokenOrStandardWebhooks(place) => Some(place),
            _ => None,
        }
    }

    /// How the keys in the sender's Secrets are written.
    pub fn key_form(&self) -> KeyForm {
        match self {
            Self::Signature(scheme) => scheme.key_form,
            Self::StandardWebhooks => KeyForm::StandardWebhooks,
            _ => KeyForm::Text,
        }
    }
}

fn roots(text: &str) -> Result<[String; 2], Invalid> {
    let url = url_without_login("publicUrl", &short_text("publicUrl", text)?)?;
    require(url.query().is_none() && url.fragment().is_none(), "publicUrl", "cannot have a query or a fragment")?;
    let (host, path) = (&url[..url::Position::AfterHost], url.path().trim_end_matches('/'));
    Ok([format!("{host}:{}{path}", url.port_or_known_default().unwrap_or_default()), format!("{host}{path}")])
}

impl TokenPlace {
    fn compile(spec: &TokenSpec) -> Result<Self, Invalid> {
        match (&spec.header, &spec.query) {
            (Some(name), None) => proof_header("header", name).map(Self::Header),
            (None, Some(name)) => {
                require(!name.is_empty(), "query", "must not be empty")?;
                short_text("query", name).map(Self::Query)
            }
            _ => Err(Invalid::new("", "give exactly one of header and query")),
        }
    }

    pub(super) fn is_read_by(&self, source: &Source) -> bool {
        match (self, source) {
            (Self::Header(own), Source::Header(read)) => own == read,
            (Self::Query(own), Source::Query(read)) => own == read,
            _ => false,
        }
    }
}

fn user_name(name: &str) -> Result<String, Invalid> {
    require(!name.is_empty(), "username", "must not be empty")?;
    let is_sendable = !name.contains(':') && !name.contains(char::is_control);
    require(is_sendable, "username", "cannot contain `:` or a control character")?;
    short_text("username", name)
}

/// The value of a field that one scheme needs, and that no other scheme takes.
pub(super) fn scheme_field<'a, T>(
    spec: &SenderSpec,
    field: &str,
    value: &'a Option<T>,
    owner: SenderScheme,
) -> Result<Option<&'a T>, Invalid> {
    let name = serde_json::json!(owner);
    let name = name.as_str().unwrap_or_default();
    if spec.scheme == owner {
        require(value.is_some(), field, format_args!("is needed by the scheme {name}"))?;
    } else {
        require(value.is_none(), field, format_args!("is only for the scheme {name}"))?;
    }
    Ok(value.as_ref())
}
