//! Keeps history's streams as the settings want them, and says how history is doing.
//!
//! A failure here never fails a pass. The hub then works without history, and `status` says so.

use std::sync::LazyLock;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus::IntGaugeVec;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::{debug, info, warn};
use waystation_api::{HistoryStatus, Severity, Trouble};
use waystation_crds::config::HistorySettings;
use waystation_crds::size;
use waystation_history::HistoryStore;
use waystation_jetstream::{Error, Nats, StreamInfo};
use waystation_queue::Listing;
use waystation_telemetry::metrics::gauge;

use crate::status::kind::Kind;

/// How long it waits before it tries again what NATS has refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(5);
const INDEX_INTERVAL: Duration = Duration::from_secs(20);

static GAUGES: LazyLock<[IntGaugeVec; 3]> = LazyLock::new(|| {
    [
        ("history_bytes", "Bytes that history uses."),
        ("history_capacity_bytes", "Bytes that history may use."),
        ("history_oldest_age_seconds", "How far back history reaches."),
    ]
    .map(|(name, help)| gauge(name, help, &[]))
});

/// What the operator remembers of history between two passes.
#[derive(Default)]
pub(crate) struct HistoryKeeper(Mutex<State>);

#[derive(Default)]
struct State {
    failure: Option<FailedAttempt>,
    indexing: Option<Indexing>,
}

struct FailedAttempt {
    at: Instant,
    /// The settings that could not be put in force.
    settings: HistorySettings,
    cause: String,
}

struct Indexing {
    started: Instant,
    task: AbortOnDropHandle<()>,
}

/// The new state of each stream that has been changed, by name. `None` means that it has been deleted.
pub(crate) type Changed = Vec<(String, Option<StreamInfo>)>;

/// What one pass wants of history.
pub(crate) struct Wanted<'a> {
    pub settings: &'a HistorySettings,
    /// The bytes that it reserves on each server.
    pub size: u64,
    /// The pool has room for that.
    pub fits: bool,
    pub replicas: u8,
    /// Every pod has these settings. Only then is history erased, since a pod that keeps bodies depends on it.
    pub is_in_force: bool,
}

impl HistoryKeeper {
    /// Creates, resizes or deletes the streams, and has the index brought up to date now and then.
    pub(crate) async fn keep(&self, nats: &Nats, listing: &Listing, wanted: Wanted<'_>) -> Changed {
        let mut changed = Changed::new();
        let is_fresh =
            |failure: &FailedAttempt| failure.settings == *wanted.settings && failure.at.elapsed() < RETRY_INTERVAL;
        let store = HistoryStore::new(nats);
        self.index(&store, listing);
        if self.0.lock().failure.as_ref().is_some_and(is_fresh) {
            return changed;
        }
        let outcome = provide(&store, listing, &wanted, &mut changed).await;
        let mut state = self.0.lock();
        let cause = outcome.err().map(|error| match error {
            Error::NoSpace => format!("there is no room for the {} of history.size", size::format(wanted.size)),
            error => error.to_string(),
        });
        if let Some(cause) = &cause
            && state.failure.as_ref().is_none_or(|failure| failure.cause != *cause)
        {
            warn!(cause, "cannot set up history");
        }
        state.failure =
            cause.map(|cause| FailedAttempt { at: Instant::now(), settings: wanted.settings.clone(), cause });
        changed
    }

    fn index(&self, store: &HistoryStore, listing: &Listing) {
        let indexing = &mut self.0.lock().indexing;
        let is_over = |last: &Indexing| last.task.is_finished() && last.started.elapsed() >= INDEX_INTERVAL;
        if !listing.streams.contains_key(store.index.name()) || !indexing.as_ref().is_none_or(is_over) {
            return;
        }
        let store = store.clone();
        let task = tokio::spawn(async move {
            // Until this succeeds, readers scan what the index lacks.
            if let Err(error) = store.update_index().await {
                debug!(%error, "cannot bring history's index up to date");
            }
        });
        *indexing = Some(Indexing { started: Instant::now(), task: AbortOnDropHandle::new(task) });
    }

    /// How history is doing, and what is wrong with it.
    pub(crate) fn status(
        &self,
        nats: &Nats,
        settings: &HistorySettings,
        listing: &Listing,
    ) -> (HistoryStatus, Option<Trouble>) {
        let store = HistoryStore::new(nats);
        let log = listing.streams.get(store.log.name()).filter(|_| settings.is_on());
        let index = listing.streams.get(store.index.name());
        let total = |measure: fn(&StreamInfo) -> u64| log.map(|log| measure(log) + index.map_or(0, measure));
        let status = HistoryStatus {
            retention_seconds: settings.retention.as_millis().div_ceil(1000) as u64,
            bodies: settings.bodies,
            fields: settings.fields.iter().map(|(name, _)| name.clone()).collect(),
            bytes: total(StreamInfo::bytes),
            capacity_bytes: total(StreamInfo::max_bytes),
            oldest_age_seconds: log.and_then(StreamInfo::oldest_age).map(|age| age.as_secs()),
        };

        let state = self.0.lock();
        let exists = log.is_some() || listing.leaderless.contains(store.log.name());
        let is_missing = settings.is_on() && !exists;
        let cause = state.failure.as_ref().map(|failure| failure.cause.as_str());
        let trouble = |severity, effect: &str| {
            let message = format!("{effect}: {}", cause.unwrap_or("its stream does not exist"));
            Some(Trouble { severity, ..Kind::HistoryUnavailable.of(None, message) })
        };
        let trouble = match cause {
            _ if is_missing && settings.bodies => trouble(
                Severity::Problem,
                "history.bodies is set and there is no history, so ingest refuses every message",
            ),
            _ if is_missing => trouble(Severity::Warning, "the hub works without history"),
            Some(_) => trouble(Severity::Warning, "history is not as the settings want it"),
            None => None,
        };
        (status, trouble)
    }
}

async fn provide(
    store: &HistoryStore,
    listing: &Listing,
    wanted: &Wanted<'_>,
    changed: &mut Changed,
) -> Result<(), Error> {
    if !wanted.settings.is_on() {
        let exists = [&store.log, &store.index].iter().any(|stream| listing.streams.contains_key(stream.name()));
        if exists && wanted.is_in_force {
            store.erase().await?;
            changed.extend([&store.log, &store.index].map(|stream| (stream.name().into(), None)));
            info!("history is off, and has been erased");
        }
        return Ok(());
    }
    // A history that cannot grow keeps its size, and still gets a new retention.
    let present =
        [&store.log, &store.index].map(|stream| listing.streams.get(stream.name()).map(StreamInfo::max_bytes));
    let size =
        if wanted.fits { wanted.size } else { present.into_iter().sum::<Option<u64>>().ok_or(Error::NoSpace)? };
    for stream in store.streams(wanted.settings, size, wanted.replicas) {
        let name = stream.stream.name();
        let is_right = listing.streams.get(name).is_some_and(|found| stream.is_met_by(found));
        // A stream that has no leader is reported as degraded, and cannot be changed.
        if !is_right && !listing.leaderless.contains(name) {
            changed.push((name.into(), Some(store.provide(&stream).await?)));
        }
    }
    if wanted.fits { Ok(()) } else { Err(Error::NoSpace) }
}

/// Sets history's gauges. A figure that is not known has no series.
pub(crate) fn show(status: Option<&HistoryStatus>) {
    let known = status.filter(|status| status.bytes.is_some());
    let values = known.map(|status| [status.bytes, status.capacity_bytes, status.oldest_age_seconds]);
    for (position, gauge) in GAUGES.iter().enumerate() {
        match values {
            Some(values) => gauge.with_label_values::<&str>(&[]).set(values[position].unwrap_or(0) as i64),
            None => gauge.reset(),
        }
    }
}
