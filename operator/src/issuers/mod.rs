//! Keeps the public keys of the issuers whose tokens senders post with. A pass publishes them, and never waits for one.

mod fetch;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use fetch::FetchDocument;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::warn;
use waystation_cluster::SenderSecrets;
use waystation_crds::config::{KeySource, Sender, Settings};
use waystation_jwt::InvalidKeySet;

use self::fetch::Fetcher;
use crate::finding::{Finding, Reason};

/// How often each issuer is asked. A key that it adds works after at most this long, and a pass.
const INTERVAL: Duration = Duration::from_secs(30);
/// The same, while no fetch has succeeded.
const FIRST_INTERVAL: Duration = Duration::from_secs(5);
/// While the last good keys are in use, an issuer may be down for this long before status says so.
const GRACE: Duration = Duration::from_mins(5);

/// The issuers that the settings name.
#[derive(Default)]
pub(crate) struct Issuers {
    /// It is set by whoever starts the operator.
    pub documents: OnceLock<FetchDocument>,
    /// It is set in a cluster.
    pub cluster: OnceLock<kube::Client>,
    watched: Mutex<HashMap<KeySource, Watched>>,
}

struct Watched {
    latest: Arc<Mutex<Latest>>,
    asked_at: Instant,
    fetch: Option<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct Latest {
    /// The last good keys, and when they came.
    keys: Option<(Vec<u8>, Instant)>,
    /// Why the last fetch has failed, and since when fetches have.
    failure: Option<(String, Instant)>,
    /// The issuer has answered, and lists no key any more.
    are_withdrawn: bool,
}

impl Issuers {
    /// Adds each issuer's keys to `secrets`, starts the fetches that are due, and returns the first problem. The keys
    /// that are `published` stay until newer ones have come, so they outlive a restart during an issuer's outage.
    pub(crate) fn add_keys(
        &self,
        settings: &Settings,
        published: impl Fn() -> SenderSecrets,
        secrets: &mut SenderSecrets,
    ) -> Option<Finding> {
        let sources = || settings.senders.iter().map(Sender::key_source).enumerate();
        let mut all = self.watched.lock();
        all.retain(|source, _| sources().any(|(_, wanted)| wanted == Some(source)));
        let published = std::cell::LazyCell::new(published);
        let mut problem = None;
        for (position, source) in sources().filter_map(|(position, source)| Some((position, source?))) {
            let unasked = || Watched { latest: Arc::default(), asked_at: Instant::now(), fetch: None };
            let watched = all.entry(source.clone()).or_insert_with(unasked);
            self.fetch_if_due(source, watched, settings);
            let name = source.to_string();
            let latest = watched.latest.lock();
            // An operator that led in between may have published newer keys than this one fetched long ago.
            let fresh = latest.keys.as_ref().filter(|(_, came)| came.elapsed() < 2 * INTERVAL);
            let keys = fresh.map(|(keys, _)| vec![keys.clone()]).or_else(|| published.get(&name).cloned());
            let keys = keys.filter(|_| !latest.are_withdrawn);
            let field = format!("spec.ingest.senders[{position}]");
            problem = problem.or(match (&keys, &latest.failure) {
                (None, None) => Some(Reason::Progressing.because(format!("{field}: {name} are being fetched"))),
                (None, Some((cause, _))) => Some(
                    Reason::IdentityUnavailable
                        .because(format!("{field}: it gets 503, since {name} cannot be fetched: {cause}")),
                ),
                (Some(_), Some((cause, since))) if since.elapsed() > GRACE => Some(
                    Reason::IdentityUnavailable
                        .because(format!("{field}: {name} cannot be fetched, so the last ones stay in use: {cause}")),
                ),
                (Some(_), _) => None,
            });
            secrets.extend(keys.map(|keys| (name, keys)));
        }
        problem
    }

    fn fetch_if_due(&self, source: &KeySource, watched: &mut Watched, settings: &Settings) {
        let interval = if watched.latest.lock().keys.is_some() { INTERVAL } else { FIRST_INTERVAL };
        if watched.fetch.as_ref().is_some_and(|fetch| !fetch.is_finished() || watched.asked_at.elapsed() < interval) {
            return;
        }
        let fetcher = Fetcher {
            documents: self.documents.get().cloned(),
            cluster: self.cluster.get().cloned(),
            egress: settings.egress.clone(),
        };
        let (source, latest) = (source.clone(), watched.latest.clone());
        watched.asked_at = Instant::now();
        watched.fetch = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let fetched = fetcher.keys(&source).await;
            let mut latest = latest.lock();
            match fetched {
                Ok(Some(keys)) => {
                    *latest = Latest { keys: Some((keys.to_bytes(), Instant::now())), ..Latest::default() }
                }
                Ok(None) => {
                    let failure = Some((InvalidKeySet::NoUsableKey.to_string(), Instant::now()));
                    *latest = Latest { keys: None, failure, are_withdrawn: true };
                }
                Err(cause) => {
                    let since = latest.failure.as_ref().map(|(_, since)| *since);
                    if since.is_none() {
                        warn!(keys = %source, cause, "cannot fetch an issuer's keys");
                    }
                    latest.failure = Some((cause, since.unwrap_or_else(Instant::now)));
                }
            }
        })));
    }
}
