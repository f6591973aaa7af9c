//! Finding out who calls, from a login's token or a ServiceAccount's.
//!
//! A command asks the API server who its user is, and creates a `Login` with that user and with the hash of a random
//! token as its name. An admission policy admits it only in the creator's own name. So the hub learns who has the token,
//! and never sees their credentials.

use std::collections::HashMap;
use std::time::Duration;

use http::{HeaderMap, header};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec, UserInfo};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ListMeta, Time};
use kube::api::{Api, DeleteParams, GetParams, ListParams, PostParams};
use kube::core::{Request, request};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use waystation_api::{AUDIENCE, LOGIN_HEADER, login_name};
use waystation_crds::resource::{Login, LoginSpec};
use waystation_operator::kubernetes::{CallError, Scope, call};

use super::policy::{Off, Policy};
use super::rbac::REMEMBERED_FOR;
use crate::error::ApiError;

/// The most logins that one user keeps. Their oldest are deleted, and a command that had one makes another.
const MAX_OF_ONE_USER: usize = 32;
/// The most tokens that are remembered.
const MAX_REMEMBERED: usize = 4096;
/// The most unknown tokens that are looked up at once. Known ones do not wait, so a flood holds up no open session.
const MAX_LOOKUPS: usize = 4;
const MAX_WAIT: Duration = Duration::from_secs(5);
/// Anyone can make a login as large as the API server allows, so a page is short.
const PAGE: u32 = 25;

/// The hash of a token, and its kind.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Credential {
    Login(String),
    ServiceAccount(String),
}

/// A token that has been good.
#[derive(Clone)]
struct Proven {
    user: UserInfo,
    /// The uid of the login, which the policy was in force for.
    login: Option<String>,
    checked_at: Instant,
}

/// All that is read of a login. The rest is whatever its creator likes, and is never built in memory.
#[derive(Deserialize)]
struct Found {
    metadata: Metadata,
    spec: LoginSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: Option<String>,
    creation_timestamp: Time,
    deletion_timestamp: Option<Time>,
}

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Found>,
}

pub(crate) struct Logins {
    scope: Scope,
    pub(super) policy: Policy,
    proven: Mutex<HashMap<Credential, Proven>>,
    lookups: Semaphore,
}

fn unauthorized(cause: impl Into<String>) -> ApiError {
    ApiError::new(401, cause)
}

impl From<Off> for ApiError {
    fn from(off: Off) -> Self {
        let status = if matches!(off, Off::Unasked(_)) { 503 } else { 403 };
        Self::new(status, format!("sign-in is off: {off}"))
    }
}

impl Logins {
    pub(super) fn new(scope: Scope, policy: String) -> Self {
        let policy = Policy::new(scope.clone(), policy);
        Self { scope, policy, proven: Mutex::default(), lookups: Semaphore::new(MAX_LOOKUPS) }
    }

    fn api(&self) -> Api<Login> {
        Api::namespaced(self.scope.client.clone(), &self.scope.namespace)
    }

    async fn read<T: DeserializeOwned>(
        &self,
        request: impl FnOnce(Request) -> Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<T, CallError> {
        let request = request(Request::new(self.api().resource_url())).map_err(kube::Error::BuildRequest);
        call(async { self.scope.client.request(request?).await }).await
    }

    /// The user whose token a request has.
    pub(super) async fn authenticate(&self, headers: &HeaderMap) -> Result<UserInfo, ApiError> {
        let bearer = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, token)| token.trim());
        let credential = match (headers.get(LOGIN_HEADER), bearer) {
            (Some(token), _) => Credential::Login(login_name(token.as_bytes())),
            (None, Some(token)) => Credential::ServiceAccount(login_name(token.as_bytes())),
            (None, None) => {
                let ways =
                    format!("use the waystation command, or a ServiceAccount token with the audience {AUDIENCE}");
                return Err(unauthorized(format!("the request has no login: {ways}")));
            }
        };
        let earlier = self.proven.lock().get(&credential).cloned();
        let _place = match &earlier {
            Some(proven) if proven.checked_at.elapsed() < REMEMBERED_FOR => return Ok(proven.user.clone()),
            Some(_) => None,
            None => {
                let too_many = ApiError::new(429, "too many callers are signing in: try again in a moment");
                Some(timeout(MAX_WAIT, self.lookups.acquire()).await.or(Err(too_many))?)
            }
        };
        let checked = match &credential {
            Credential::Login(name) => self.check_login(name, earlier.and_then(|proven| proven.login)).await,
            Credential::ServiceAccount(_) => self.check_token(bearer.unwrap_or_default()).await,
        };
        self.remember(credential, checked.as_ref().ok().cloned());
        Ok(checked?.user)
    }

    fn remember(&self, credential: Credential, proven: Option<Proven>) {
        let mut all = self.proven.lock();
        all.remove(&credential);
        if all.len() >= MAX_REMEMBERED {
            all.retain(|_, other| other.checked_at.elapsed() < REMEMBERED_FOR);
        }
        if let Some(proven) = proven.filter(|_| all.len() < MAX_REMEMBERED) {
            all.insert(credential, proven);
        }
    }

    /// `trusted` is the uid that this login had when the policy was last checked for it.
    async fn check_login(&self, name: &str, trusted: Option<String>) -> Result<Proven, ApiError> {
        let checked_at = Instant::now();
        let login: Found = match self.read(|logins| logins.get(name, &GetParams::default())).await {
            Err(error) if error.status() == Some(404) => {
                return Err(unauthorized("the login is unknown: it has expired, or has been revoked"));
            }
            login => login?,
        };
        if has_expired(&login) {
            return Err(unauthorized("the login has expired"));
        }
        let is_trusted = trusted.is_some() && trusted == login.metadata.uid && self.policy.last_fault().is_none();
        if !is_trusted && created(&login) < self.policy.in_force_since().await? {
            let cause = "the login was made before the admission policy was in force: sign in again in a few seconds";
            return Err(unauthorized(cause));
        }
        Ok(Proven { login: login.metadata.uid, user: login.spec.user, checked_at })
    }

    async fn check_token(&self, token: &str) -> Result<Proven, ApiError> {
        let checked_at = Instant::now();
        let spec = TokenReviewSpec { token: Some(token.into()), audiences: Some(vec![AUDIENCE.into()]) };
        let review = TokenReview { spec, ..TokenReview::default() };
        let reviews = Api::<TokenReview>::all(self.scope.client.clone());
        let answer = call(reviews.create(&PostParams::default(), &review)).await?.status.unwrap_or_default();
        let is_for_us = answer.audiences.iter().flatten().any(|audience| audience == AUDIENCE);
        match answer.user.filter(|_| answer.authenticated == Some(true) && is_for_us) {
            Some(user) => Ok(Proven { user, login: None, checked_at }),
            None => {
                let cause = answer.error.unwrap_or_else(|| "the API server does not know it".into());
                Err(unauthorized(format!("the token is not valid for the audience {AUDIENCE}: {cause}")))
            }
        }
    }

    /// Deletes the logins that have expired, and each user's oldest beyond their limit.
    pub(super) async fn sweep(&self) -> Result<(), CallError> {
        let api = self.api();
        let mut kept = HashMap::<Option<String>, Vec<(Timestamp, String)>>::new();
        let mut page = ListParams::default().limit(PAGE);
        loop {
            let listed: Page = self.read(|logins| logins.list(&page)).await?;
            for login in listed.items {
                let doomed = if has_expired(&login) {
                    Some(login.metadata.name)
                } else {
                    let own = kept.entry(login.spec.user.username.clone()).or_default();
                    own.push((created(&login), login.metadata.name));
                    own.sort();
                    (own.len() > MAX_OF_ONE_USER).then(|| own.remove(0).1)
                };
                let Some(name) = doomed else { continue };
                match call(api.delete(&name, &DeleteParams::default())).await {
                    // Every operator sweeps, and another may have been first.
                    Err(error) if error.status() != Some(404) => return Err(error),
                    _ => {}
                }
            }
            match listed.metadata.continue_.filter(|token| !token.is_empty()) {
                Some(token) => page = page.continue_token(&token),
                None => return Ok(()),
            }
        }
    }
}

fn created(login: &Found) -> Timestamp {
    login.metadata.creation_timestamp.0
}

fn has_expired(login: &Found) -> bool {
    login.metadata.deletion_timestamp.is_some() || created(login) + login.spec.lifetime() <= Timestamp::now()
}
