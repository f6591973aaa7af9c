//! What status needs of each spec in force. Finding that means compiling the spec, so it is kept until an edit.

use std::collections::{HashMap, HashSet};

use parking_lot::Mutex;
use waystation_api::Trouble;
use waystation_cluster::{Entry, Snapshot};
use waystation_crds::config::{DestinationConfig, Settings, removed_reads};

use super::delivery::Pace;
use super::kind::Kind;

/// What was found for each destination, by uid and by the generation in which it or the settings last changed.
#[derive(Default)]
pub(crate) struct Specs(Mutex<HashMap<(String, u64), Findings>>);

/// What one spec says. Nothing is known of one that this version cannot compile.
#[derive(Clone, Default)]
pub(super) struct Findings {
    /// Something in it that can never work.
    pub flaw: Option<Trouble>,
    pub pace: Pace,
    /// A rejected message is dropped at once.
    pub drops_rejected: bool,
}

fn key(entry: &Entry, snapshot: &Snapshot) -> (String, u64) {
    (entry.uid.clone(), entry.since.max(snapshot.settings_since))
}

impl Specs {
    /// Forgets the specs that are no longer in force.
    pub(super) fn keep_only(&self, snapshot: &Snapshot) {
        let current: HashSet<_> = snapshot.destinations.iter().map(|entry| key(entry, snapshot)).collect();
        self.0.lock().retain(|key, _| current.contains(key));
    }

    pub(super) fn of(&self, entry: &Entry, snapshot: &Snapshot, settings: &Settings) -> Findings {
        self.0.lock().entry(key(entry, snapshot)).or_insert_with(|| find(entry, settings).unwrap_or_default()).clone()
    }
}

/// The trouble of settings that read a header which no stored message has.
pub(super) fn flaw_in_settings(snapshot: &Snapshot, settings: &Settings) -> Option<Trouble> {
    let reads = removed_reads::in_settings(&snapshot.settings, &settings.kept_headers);
    Some(Kind::FilterFlawed.of(None, reads.first()?.to_string()))
}

fn find(entry: &Entry, settings: &Settings) -> Option<Findings> {
    let config = DestinationConfig::compile(&entry.namespace, &entry.name, &entry.spec, settings).ok()?;
    let flaw = match config.flaws().first() {
        Some(flaw) => Some(format!("something that can never work is still in force: {}", flaw.invalid)),
        None => removed_reads::in_destination(&entry.spec, &settings.kept_headers).first().map(ToString::to_string),
    };
    let gives_up_for_good = config.retries.error_giveup.is_zero() && settings.dead_letter_retention.is_zero();
    Some(Findings {
        flaw: flaw.map(|flaw| Kind::FilterFlawed.of(Some(config.id.as_str()), flaw)),
        pace: Pace {
            handlers: config.tuning.handlers,
            rate_limit: config.rate_limit,
            is_ordered: config.ordering.is_some(),
            is_batched: config.batch.is_some(),
        },
        drops_rejected: !config.durable || (gives_up_for_good && config.ordering.is_none()),
    })
}
