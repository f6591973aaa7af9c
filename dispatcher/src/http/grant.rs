//! Where a destination's tokens come from: an OAuth2 server, a ServiceAccount, or AWS.

use std::sync::Arc;
use std::time::{Duration, Instant};

use url::Url;
use waystation_cluster::account_token::AccountTokens;
use waystation_cluster::{AwsKeys, Credentials, Target};
use waystation_crds::config::{Auth, Aws, AwsIdentity, OAuth2};

use super::auth::sensitive;
use super::endpoint::{Endpoint, Failure};
use super::error::{SetupError, Unusable};
use super::sigv4::Signer;
use super::token_cache::{Proof, Token};
use super::transport::Transport;
use super::{oauth2, sts};

/// Keys from a Secret do not expire. This only says how often their signer is made anew.
const FIXED_KEYS_LIFETIME: Duration = Duration::from_hours(24);

/// How a destination gets a token.
pub(super) enum Grant {
    Account(Arc<AccountTokens>),
    ClientSecret(Box<OAuth2>, Endpoint, String),
    ClientAssertion(Box<OAuth2>, Endpoint, Arc<AccountTokens>),
    AwsKeys(Box<Aws>, AwsKeys),
    AwsRole(Box<Aws>, String, Endpoint, Arc<AccountTokens>),
}

/// Why there is no token.
pub(super) struct NoToken {
    pub failure: Failure,
    /// The account's token that was offered for it, which a refusal could repeat.
    pub assertion: Option<String>,
}

impl Grant {
    /// The destination's grant, if its `auth` needs one. An OAuth2 server is reached in the same way as the receiver.
    pub(super) fn of(
        target: &Target,
        transport: Transport<'_>,
        sts_url: Option<&Url>,
    ) -> Result<Option<Self>, Unusable> {
        let credentials = transport.credentials;
        let account = |field| target.account_tokens.clone().ok_or(Unusable::NotPublished(field));
        let unreachable = |what| move |error: SetupError| Unusable::TokenEndpoint(what, error);
        Ok(Some(match target.config.auth.as_deref() {
            Some(Auth::ServiceAccount(_)) => Self::Account(account("auth.serviceAccount")?),
            Some(Auth::OAuth2(client)) => {
                let endpoint = Endpoint::new("tokenUrl", &client.token_url, transport);
                let endpoint = endpoint.map_err(unreachable("no OAuth2 token: tokenUrl"))?;
                match &credentials.client_secret {
                    Some(secret) => Self::ClientSecret(client.clone(), endpoint, secret.clone()),
                    None => Self::ClientAssertion(client.clone(), endpoint, account("auth.oauth2.secretRef")?),
                }
            }
            Some(Auth::Aws(aws)) => match &aws.identity {
                AwsIdentity::Secret(_) => Self::AwsKeys(
                    aws.clone(),
                    credentials.aws.clone().ok_or(Unusable::NotPublished("auth.aws.secretRef"))?,
                ),
                AwsIdentity::Role { arn, sts_url: of_region, .. } => {
                    // The destination's own authority must not be able to vouch for STS.
                    let transport = Transport { credentials: &Credentials::default(), ..transport };
                    let endpoint = Endpoint::new("STS", sts_url.unwrap_or(of_region), transport);
                    let endpoint = endpoint.map_err(unreachable("no AWS keys: STS"))?;
                    Self::AwsRole(aws.clone(), arn.clone(), endpoint, account("auth.aws.serviceAccount")?)
                }
            },
            Some(Auth::Bearer(_) | Auth::Basic(..) | Auth::Header(..)) | None => return Ok(None),
        }))
    }

    /// What it gives, for an error.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Account(_) => "ServiceAccount token",
            Self::ClientSecret(..) | Self::ClientAssertion(..) => "OAuth2 token",
            Self::AwsKeys(..) | Self::AwsRole(..) => "AWS keys",
        }
    }

    pub(super) async fn fetch(&self) -> Result<Token, NoToken> {
        let mut assertion = None;
        self.fetch_noting(&mut assertion).await.map_err(|failure| NoToken { failure, assertion })
    }

    /// What rests on an account is renewed with time to spare, since that needs an operator and the API server.
    async fn fetch_noting(&self, assertion: &mut Option<String>) -> Result<Token, Failure> {
        let asked_at = Instant::now();
        match self {
            Self::Account(account) => {
                let token = account.request().await?;
                let header = sensitive(&format!("Bearer {}", token.text)).map_err(|error| error.to_string())?;
                let margin = token.lifetime / 2;
                Ok(Token::new(&token.text, Proof::Bearer(header), asked_at, token.lifetime).renewed_early_by(margin))
            }
            Self::ClientSecret(client, endpoint, secret) => oauth2::fetch(endpoint, client, secret).await,
            Self::ClientAssertion(client, endpoint, account) => {
                let token = oauth2::fetch(endpoint, client, assertion.insert(account.request().await?.text)).await?;
                let margin = token.usable_until.saturating_duration_since(asked_at) / 2;
                Ok(token.renewed_early_by(margin))
            }
            Self::AwsKeys(aws, keys) => Ok(signing_token(aws, keys, asked_at, FIXED_KEYS_LIFETIME)),
            Self::AwsRole(aws, arn, endpoint, account) => {
                let keys = sts::assume_role(endpoint, arn, assertion.insert(account.request().await?.text)).await?;
                Ok(signing_token(aws, &keys, asked_at, sts::SESSION).renewed_early_by(sts::SESSION / 2))
            }
        }
    }
}

fn signing_token(aws: &Aws, keys: &AwsKeys, asked_at: Instant, lifetime: Duration) -> Token {
    let text = keys.session_token.as_ref().unwrap_or(&keys.secret);
    Token::new(text, Proof::Aws(Box::new(Signer::new(aws, keys))), asked_at, lifetime)
}
