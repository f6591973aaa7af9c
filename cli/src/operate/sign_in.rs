//! Calling the admin API as the kubeconfig's user, through the API server's proxy.

use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use futures::future::BoxFuture;
use http::{HeaderValue, Request, StatusCode, header};
use http_body_util::BodyExt;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Api, PostParams};
use kube::client::UpgradeConnectionError;
use ring::rand::{SystemRandom, generate};
use tokio::sync::Mutex;
use waystation_api::{LOGIN_HEADER, SIGN_IN_SERVICE, TARGET_HEADER, Transport, login_name};
use waystation_crds::resource::{Login, LoginSpec};

use crate::http_client::within;

const PROBLEM: &str = "application/problem+json";

/// A way to the admin API that signs in when it has to. The hub never sees the kubeconfig's credentials.
pub(super) struct SignedIn {
    client: kube::Client,
    namespace: String,
    /// The token of the latest login.
    token: Mutex<Option<String>>,
}

impl SignedIn {
    pub(super) fn new(mut config: kube::Config, namespace: &str) -> anyhow::Result<Self> {
        // An action must not be sent twice, and some calls rightly take many minutes.
        config.default_retry = false;
        config.read_timeout = None;
        Ok(Self { client: config.try_into()?, namespace: namespace.into(), token: Mutex::default() })
    }

    /// The token to use. It is a new one if there is none yet, or if the latest is `refused`.
    async fn token(&self, refused: Option<&str>) -> anyhow::Result<String> {
        let mut latest = self.token.lock().await;
        if let Some(token) = latest.clone().filter(|token| Some(token.as_str()) != refused) {
            return Ok(token);
        }
        let reviews = Api::<SelfSubjectReview>::all(self.client.clone());
        let review = reviews.create(&PostParams::default(), &SelfSubjectReview::default()).await;
        let review = review.map_err(|error| explain(error, "create on selfsubjectreviews", &self.namespace))?;
        let user = review.status.and_then(|status| status.user_info).context("the API server does not know you")?;

        let token = hex::encode(generate::<[u8; 32]>(&SystemRandom::new()).ok().context("no random numbers")?.expose());
        let login = Login::new(&login_name(token.as_bytes()), LoginSpec { user, expiration_seconds: None });
        let logins = Api::<Login>::namespaced(self.client.clone(), &self.namespace);
        let created = logins.create(&PostParams::default(), &login).await;
        created.map_err(|error| explain(error, "create on logins", &self.namespace))?;
        Ok(latest.insert(token).clone())
    }

    async fn call(&self, request: Request<Bytes>) -> anyhow::Result<(StatusCode, Bytes)> {
        let token = self.token(None).await?;
        let answer = self.send_with(&token, &request).await?;
        // A call that is answered 401 has changed nothing. Logins are short, so this is how each is renewed.
        if answer.0 == StatusCode::UNAUTHORIZED {
            return self.send_with(&self.token(Some(&token)).await?, &request).await;
        }
        Ok(answer)
    }

    async fn send_with(&self, token: &str, call: &Request<Bytes>) -> anyhow::Result<(StatusCode, Bytes)> {
        let mut request = call.clone().map(kube::client::Body::from);
        let target = HeaderValue::try_from(request.uri().to_string())?;
        request.headers_mut().insert(TARGET_HEADER, target);
        request.headers_mut().insert(LOGIN_HEADER, HeaderValue::try_from(token)?);
        let proxy = format!("/api/v1/namespaces/{}/services/{SIGN_IN_SERVICE}/proxy/", self.namespace);
        *request.uri_mut() = proxy.parse()?;

        let response = self.client.send(request).await?;
        let status = response.status();
        let is_the_hubs = response.headers().get(header::CONTENT_TYPE).is_some_and(|media| media == PROBLEM);
        let body = response.into_body().collect().await?.to_bytes();
        if status.is_success() || is_the_hubs {
            return Ok((status, body));
        }
        let Ok(refusal) = serde_json::from_slice(&body) else { return Ok((status, body)) };
        let right = format!("to proxy to the Service {SIGN_IN_SERVICE}");
        Err(explain(kube::Error::Api(refusal), &right, &self.namespace))
    }
}

impl Transport for SignedIn {
    fn send(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
        limit: Duration,
    ) -> BoxFuture<'_, Result<(StatusCode, Bytes), String>> {
        let call = async move { within(limit, self.call(request.body(body.into())?)).await? };
        Box::pin(async { call.await.map_err(|error: anyhow::Error| format!("{error:#}")) })
    }
}

/// Says in a line what the API server has refused. `right` is what the call needs.
pub(super) fn explain(error: kube::Error, right: &str, namespace: &str) -> anyhow::Error {
    let status = match &error {
        kube::Error::Api(status) => status.code,
        kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(status)) => status.as_u16(),
        _ => return error.into(),
    };
    match (status, error) {
        (401, _) => anyhow!("the API server does not accept the kubeconfig's credentials; sign in again"),
        (403, _) => anyhow!("you lack the right {right} in the namespace {namespace}"),
        (_, kube::Error::Api(refusal)) => anyhow!("the API server answered {status}: {}", refusal.message),
        _ => anyhow!("the API server answered {status} to the port-forward"),
    }
}
