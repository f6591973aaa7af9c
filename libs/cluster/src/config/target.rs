//! One destination, compiled for one pod.

use std::sync::{Arc, Once, OnceLock};

use waystation_crds::config::{DestinationConfig, Settings, router};
use waystation_history::Placement;
use waystation_jetstream::Nats;
use waystation_message::{AttemptLog, Envelope, Lane, Role, StoryKey, Timestamp};
use waystation_queue::{QueueError, Queues, Repeat, Stored, Writer};
use waystation_routing::{FilterError, Incoming, MessageRouter, Standing, Wanted, describe_failure};
use waystation_telemetry::metrics::{self, Dropped};

use super::credentials::Credentials;
use super::entry::{Entry, NotUnderstood};
use super::seal::SealingKey;
use crate::account_token::AccountTokens;
use crate::trouble::{Kind, Troubles};

/// A destination, with all that a pod needs to queue for it or deliver to it.
pub struct Target {
    /// Its spec, with the defaults filled in.
    pub config: Arc<DestinationConfig>,
    /// What the operator published.
    pub entry: Entry,
    /// Its streams.
    pub queues: Queues,
    /// Writes to them.
    pub writer: Writer,
    /// What to send with, or why nothing may be sent. An ingest pod has no credentials.
    pub credentials: Result<Credentials, Halted>,
    /// Where its ServiceAccount's tokens come from, if it has one and this pod is a dispatcher.
    pub account_tokens: Option<Arc<AccountTokens>>,
    settings: Arc<Settings>,
    troubles: Troubles,
    /// This destination's filter alone. It is made when [`Self::filter`] first needs it.
    router: OnceLock<MessageRouter>,
    counters: Once,
}

/// Why nothing may be sent to a destination.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Halted {
    /// The pod has no settings to go by, for this reason. They hold the egress rules.
    #[error("{0}")]
    NoSettings(String),
    /// The destination's config is from a later version.
    #[error("the dispatcher does not understand its config, and needs an upgrade: {0}")]
    NotUnderstood(String),
    /// The operator has published this reason.
    #[error("{0}")]
    ByOperator(String),
    /// The pod cannot open the credentials.
    #[error("this pod's sealing key is missing or is not the operator's: check --key-dir")]
    Locked,
}

/// A destination that gets a message.
#[derive(Clone)]
pub struct Destined {
    /// The destination.
    pub target: Arc<Target>,
    /// The hash of the message's ordering key there.
    pub key: Option<u128>,
    /// What the destination's filter has made of the message so far.
    pub standing: Standing,
}

/// Why a stored copy must not be sent.
#[derive(Debug)]
pub enum Withheld {
    /// The filter turns it down.
    Unwanted,
    /// The filter cannot decide, for this cause.
    Undecided(String),
}

/// What a pod compiles each destination with.
pub(super) struct Compiler<'a> {
    pub nats: &'a Nats,
    pub role: Role,
    pub key: Option<&'a SealingKey>,
    pub settings: Arc<Settings>,
    pub troubles: Troubles,
    /// Why the pod has no settings to go by, if it has none. They hold the egress rules, so it then sends nothing.
    pub closed: Option<&'a str>,
}

impl Compiler<'_> {
    /// Fails only if the entry does not even have an id.
    pub(super) fn target(&self, entry: &Entry) -> Result<Target, waystation_crds::Invalid> {
        let mut entry = entry.clone();
        let config = entry.compile(&self.settings)?;
        let queues = Queues::of(self.nats, &config.id);
        let key = self.key.filter(|_| self.role == Role::Dispatcher && config.account().is_some());
        Ok(Target {
            account_tokens: key.map(|key| Arc::new(AccountTokens::new(&queues, &config, key))),
            writer: Writer::new(&queues),
            queues,
            credentials: self.credentials(&entry, &config),
            config: Arc::new(config),
            entry,
            settings: self.settings.clone(),
            troubles: self.troubles.clone(),
            router: OnceLock::new(),
            counters: Once::new(),
        })
    }

    fn credentials(&self, entry: &Entry, config: &DestinationConfig) -> Result<Credentials, Halted> {
        if let Some(cause) = self.closed {
            return Err(Halted::NoSettings(cause.into()));
        }
        if let Some(NotUnderstood { cause, .. }) = &entry.not_understood {
            return Err(Halted::NotUnderstood(cause.clone()));
        }
        if let Some(reason) = &entry.withheld {
            return Err(Halted::ByOperator(reason.clone()));
        }
        match &entry.credentials {
            None if self.role == Role::Dispatcher && self.key.is_none() && config.account().is_some() => {
                Err(Halted::Locked)
            }
            Some(sealed) if self.role == Role::Dispatcher => {
                self.key.and_then(|key| key.open(&Credentials::context(config), sealed)).ok_or(Halted::Locked)
            }
            _ => Ok(Credentials::default()),
        }
    }
}

impl Target {
    /// Whether this pod can read the destination's whole config. If it cannot, it queues every message for it.
    pub fn is_understood(&self) -> bool {
        self.entry.not_understood.is_none()
    }

    /// Starts its counters at zero. Call it for each of its messages.
    pub(crate) fn introduce(&self) {
        self.counters.call_once(|| metrics::introduce(self.config.id.as_str()));
    }

    /// Whether this pod's key cannot open the destination's credentials.
    pub(super) fn is_locked(&self) -> bool {
        matches!(self.credentials, Err(Halted::Locked))
    }

    /// Whether it keeps the copies that cannot be delivered.
    pub(super) fn keeps_dead_letters(&self) -> bool {
        self.config.durable && !self.settings.dead_letter_retention.is_zero()
    }

    /// Fails if a stored copy must not be sent. The filter is run only on a copy that it has not matched yet.
    pub async fn filter(&self, envelope: &Envelope) -> Result<(), Withheld> {
        if !envelope.unfiltered {
            return Ok(());
        }
        // This is the last word on the copy, so a tenant's filter has its whole budget too.
        let deciding_all = || router(&self.settings, std::slice::from_ref(&self.config)).deciding_all().into();
        let router = self.router.get_or_init(deciding_all);
        let headers = envelope.headers();
        let body = envelope.body();
        let message = Incoming::stored(envelope, &headers, &body);
        let decision = Box::pin(router.route(message, Wanted::Everything)).await;
        match decision.matches.first().map(|found| &found.standing) {
            None => Err(Withheld::Unwanted),
            Some(Standing::Matched) => Ok(()),
            Some(Standing::Undecided(error)) => Err(Withheld::Undecided(self.report(error))),
            Some(Standing::Deferred) => unreachable!("a router for delivery defers nothing"),
        }
    }

    /// Counts a message on which this destination's filter cannot decide, and has it shown in status. Returns the cause.
    pub(super) fn report(&self, error: &FilterError) -> String {
        let id = self.config.id.as_str();
        let cause = describe_failure(error);
        metrics::filter_error(id);
        self.troubles.note(Kind::FilterFailed, id, &cause);
        cause
    }
}

impl Destined {
    /// The destination's own copy of a message, with its ordering key and what the filter has made of it.
    pub(crate) fn copy_of(&self, mut envelope: Envelope) -> Envelope {
        envelope.key = self.key;
        envelope.unfiltered = self.standing != Standing::Matched;
        if let Standing::Undecided(error) = &self.standing {
            envelope.attempt_log = Some(AttemptLog::of_filter_failure(describe_failure(error)));
        }
        envelope
    }

    /// What the copy counts as in history, after it was `stored` like this.
    pub fn placement(&self, stored: Stored) -> Placement<'static> {
        match stored {
            Stored::New => Placement::Queued,
            Stored::Duplicate => Placement::Duplicate,
            Stored::Dropped if self.target.config.durable => Placement::Dropped(Dropped::QueueFull.label()),
            Stored::Dropped => Placement::Dropped(Dropped::NotStored.label()),
        }
    }

    /// Stores a copy of a message that is resent. It is never dropped, whatever `whenFull` says. The copy is a
    /// duplicate if an earlier call has stored it for the same `occasion`, within the queue's duplicate window.
    pub async fn resend(&self, envelope: Envelope, occasion: Timestamp) -> Result<Stored, QueueError> {
        let mut copy = self.copy_of(envelope);
        copy.requeued = Some(self.target.queues.nats().now());
        let lane = if self.target.config.durable { Lane::Durable } else { Lane::Once };
        // The time tells apart the messages that have reused one idempotency key.
        let StoryKey { accepted, id } = copy.story_key();
        let id = format!("s{:x}.{:x}{}", occasion.0, accepted.0, id.simple());
        self.target.writer.store(lane, copy.encode(), Some(&id), Repeat::Harmless).await
    }
}
