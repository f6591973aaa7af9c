//! What the published config says about one destination.

use std::sync::Arc;

use tokio::sync::watch;
use waystation_cluster::{Config, Target};
use waystation_crds::config::Egress;
use waystation_crds::resource::{BatchFormat, OnGiveup};
use waystation_message::Envelope;

use super::retry_room::RetrySize;
use crate::pod::Pod;
use crate::schedule::{BatchRules, Rules};

/// Each blocked key takes a little memory, so their number is limited.
pub(super) const MAX_BLOCKED_KEYS: usize = 50_000;

/// Follows the pod's config. It is empty until the first one has come.
pub(super) type Configs = watch::Receiver<Option<Arc<Config>>>;

/// A worker's part of the config.
pub(super) struct Setup {
    pub target: Arc<Target>,
    pub rules: Rules,
    pub egress: Egress,
    pub retry_size: RetrySize,
    pub has_history: bool,
}

impl Setup {
    /// Reads the latest config. Returns nothing if it has no destination with this hash.
    ///
    /// The config itself is not kept, since the operator waits until no pod uses an old one.
    pub(super) fn latest(pod: &Pod, configs: &mut Configs, hash: &str) -> Option<Self> {
        let config = configs.borrow_and_update().clone()?;
        let target = config.target_by_hash(hash)?.clone();
        let destination = &target.config;
        let ordering = destination.ordering.as_ref();
        let rules = Rules {
            retries: destination.retries.clone(),
            tuning: destination.tuning,
            rate_limit: destination.rate_limit,
            durable: destination.durable,
            halted: destination.suspend || target.credentials.is_err(),
            block_on_giveup: ordering.is_some_and(|ordering| ordering.on_giveup == OnGiveup::Block),
            one_key: ordering.is_some_and(|ordering| ordering.is_total()),
            keep_dead_letters: !config.settings.dead_letter_retention.is_zero(),
            retargeted: target.entry.retargeted,
            largest_message: pod.member.nats().max_payload(),
            most_blocked_keys: MAX_BLOCKED_KEYS,
            max_age: destination.max_age,
            addressed: target.entry.addressed,
            disabled: target.entry.disabled,
            disable_after: destination.disable_after,
            batch: destination.batch.as_ref().map(|batch| BatchRules {
                max_messages: batch.max_messages as usize,
                max_bytes: batch.max_bytes,
                max_wait: batch.max_wait,
                is_itemized: batch.format == BatchFormat::Bulk,
            }),
        };
        let largest_message = config.settings.max_body_size + Envelope::OVERHEAD;
        let retry_size = RetrySize { limit: destination.storage.retry, largest_message };
        let egress = config.settings.egress_for(&target.entry.namespace, &target.entry.service_addresses);
        Some(Self { target, rules, egress, retry_size, has_history: config.settings.history.is_on() })
    }
}
