//! The parts of the settings that a destination may override.

use std::time::Duration;

use super::values::{ANY_COUNT, ANY_SPAN, QUEUE_SIZE, count, optional_bytes, parse_span, span};
use crate::invalid::{compile_each, require};
use crate::resource::{DispatcherSpec, OfflineProbe, Span, StorageSpec, WhenFull};
use crate::size::{GI, MI};
use crate::{Invalid, timespan};

/// A shorter interval acts as this one, so that a setting of 0 cannot make a worker spin.
const MIN_INTERVAL: Duration = Duration::from_millis(50);

/// The delays after a message's first errors, where neither `errorRetry` nor `errorBackoff` is set.
const DEFAULT_BACKOFF: [Duration; 4] =
    [Duration::from_secs(5), Duration::from_mins(1), Duration::from_mins(10), Duration::from_hours(1)];

/// The wait before the first probe, where `offlineRetry` is not set.
const FIRST_PROBE_DELAY: Duration = Duration::from_secs(1);

/// When failed attempts are repeated.
#[derive(Clone, Debug, PartialEq)]
pub struct Retries {
    /// How often an offline destination is probed.
    pub offline_retry: Duration,
    /// Whether the first probes come sooner than that, as they do unless the user has set `offlineRetry`.
    pub probes_early: bool,
    /// How often a rejected message is retried, once `error_backoff` is used up.
    pub error_retry: Duration,
    /// The delays after a message's first errors. With `None` they are the default ones, because the user has set
    /// neither `errorRetry` nor `errorBackoff`.
    pub error_backoff: Option<Vec<Duration>>,
    /// How long after its first error a message is given up.
    pub error_giveup: Duration,
}

impl Default for Retries {
    fn default() -> Self {
        Self {
            offline_retry: Duration::from_secs(60),
            probes_early: true,
            error_retry: Duration::from_hours(6),
            error_backoff: None,
            error_giveup: Duration::from_hours(7 * 24),
        }
    }
}

impl Retries {
    /// How many entries `errorBackoff` may have.
    pub const MAX_BACKOFF_STEPS: usize = 8;

    pub(super) fn overridden(
        &self,
        offline_retry: &Option<Span>,
        error_retry: &Option<Span>,
        error_backoff: &Option<Vec<Span>>,
        error_giveup: &Option<Span>,
    ) -> Result<Self, Invalid> {
        let step = |step: &Span| Ok(parse_span("", &step.text(), ANY_SPAN)?.max(MIN_INTERVAL));
        Ok(Self {
            offline_retry: span("offlineRetry", offline_retry, self.offline_retry, ANY_SPAN)?.max(MIN_INTERVAL),
            probes_early: self.probes_early && offline_retry.is_none(),
            error_retry: span("errorRetry", error_retry, self.error_retry, ANY_SPAN)?.max(MIN_INTERVAL),
            error_backoff: match error_backoff {
                Some(steps) => Some(compile_each("errorBackoff", steps, Self::MAX_BACKOFF_STEPS, step)?),
                None if error_retry.is_some() => Some(self.error_backoff.clone().unwrap_or_default()),
                None => self.error_backoff.clone(),
            },
            error_giveup: span("errorGiveup", error_giveup, self.error_giveup, ANY_SPAN)?,
        })
    }

    /// How long a message waits after its `errors`th error.
    pub fn delay_after(&self, errors: u32) -> Duration {
        let backoff = self.error_backoff.as_deref().unwrap_or(&DEFAULT_BACKOFF);
        backoff.get(errors.saturating_sub(1) as usize).copied().unwrap_or(self.error_retry)
    }

    /// The wait before the `probe`th probe under `offlineProbe: Fixed`, counted from 1.
    pub fn fixed_probe_delay(&self, probe: u32) -> Duration {
        if !self.probes_early {
            return self.offline_retry;
        }
        FIRST_PROBE_DELAY.saturating_mul(2_u32.saturating_pow(probe.saturating_sub(1))).min(self.offline_retry)
    }
}

/// The sizes of a destination's queues, in bytes. A queue that has none is elastic.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Storage {
    /// The size of the queue.
    pub queue: Option<u64>,
    /// The size of the retry queue.
    pub retry: Option<u64>,
    /// The space for dead letters.
    pub dead_letters: Option<u64>,
    /// What a full queue does to a new message.
    pub when_full: WhenFull,
}

impl Default for Storage {
    fn default() -> Self {
        Self { queue: None, retry: None, dead_letters: None, when_full: WhenFull::Reject }
    }
}

impl Storage {
    /// The first release's size of a queue. An elastic one stops there if the pool's size is unknown.
    pub const DEFAULT_QUEUE: u64 = GI;
    /// The same for a retry queue.
    pub const DEFAULT_RETRY: u64 = 256 * MI;
    /// The same for dead letters.
    pub const DEFAULT_DEAD_LETTERS: u64 = 256 * MI;

    pub(super) fn overridden(&self, spec: &StorageSpec) -> Result<Self, Invalid> {
        Ok(Self {
            queue: optional_bytes("storage.queue", &spec.queue, QUEUE_SIZE)?.or(self.queue),
            retry: optional_bytes("storage.retry", &spec.retry, QUEUE_SIZE)?.or(self.retry),
            dead_letters: optional_bytes("storage.deadLetters", &spec.dead_letters, QUEUE_SIZE)?.or(self.dead_letters),
            when_full: spec.when_full.unwrap_or(self.when_full),
        })
    }
}

/// The dispatcher parameters of one worker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tuning {
    /// How many requests may be in flight.
    pub handlers: u32,
    /// How many messages may be claimed for each handler.
    pub dispatch_list_multiplier: u32,
    /// How many messages may be kept in memory.
    pub max_queue_size: u32,
    /// After this many attempts, messages that have not started are read again. Zero means never.
    pub memory_queue_refresh_rate: u32,
    /// After this many attempts the worker is rebuilt. Zero means never.
    pub recycle_count: u32,
    /// This many internal failures in a row rebuild the worker. Zero means never.
    pub allowed_consecutive_failures: u32,
    /// How often the worker looks for work that it was not told of.
    pub scan_interval: Duration,
    /// How long a worker may have work due and no request running before it starts afresh.
    pub stall_timeout: Duration,
    /// How an offline destination is probed.
    pub offline_probe: OfflineProbe,
    /// The step of backoff probing, in per cent of `scan_interval`.
    pub ping_rate: u32,
    /// The longest wait between backoff probes, and the longest `Retry-After` that is honoured.
    pub max_ping_interval: Duration,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            handlers: 32,
            dispatch_list_multiplier: 10,
            max_queue_size: 1000,
            memory_queue_refresh_rate: 0,
            recycle_count: 0,
            allowed_consecutive_failures: 2,
            scan_interval: Duration::from_secs(15),
            stall_timeout: Duration::from_secs(150),
            offline_probe: OfflineProbe::Fixed,
            ping_rate: 150,
            max_ping_interval: Duration::from_hours(1),
        }
    }
}

impl Tuning {
    pub(super) fn overridden(&self, spec: &DispatcherSpec) -> Result<Self, Invalid> {
        self.merge(spec).map_err(|invalid| invalid.under("dispatcher"))
    }

    fn merge(&self, spec: &DispatcherSpec) -> Result<Self, Invalid> {
        let at_least = |millis| Duration::from_millis(millis)..=timespan::MAX;
        let max_ping_interval = match spec.max_ping_interval.as_ref().map(|span| span.text()) {
            Some(text) => {
                let cause = format_args!("needs a unit, such as {text}h or {text}s");
                require(text.parse::<f64>().is_err(), "maxPingInterval", cause)?;
                parse_span("maxPingInterval", &text, ANY_SPAN)?.max(MIN_INTERVAL)
            }
            None => self.max_ping_interval,
        };
        Ok(Self {
            handlers: count("handlers", spec.handlers, self.handlers, 1..=4096)?,
            dispatch_list_multiplier: count(
                "dispatchListMultiplier",
                spec.dispatch_list_multiplier,
                self.dispatch_list_multiplier,
                1..=1000,
            )?,
            max_queue_size: count("maxQueueSize", spec.max_queue_size, self.max_queue_size, 1..=100_000)?,
            memory_queue_refresh_rate: count(
                "memoryQueueRefreshRate",
                spec.memory_queue_refresh_rate,
                self.memory_queue_refresh_rate,
                ANY_COUNT,
            )?,
            recycle_count: count("recycleCount", spec.recycle_count, self.recycle_count, ANY_COUNT)?,
            allowed_consecutive_failures: count(
                "allowedConsecutiveFailures",
                spec.allowed_consecutive_failures,
                self.allowed_consecutive_failures,
                ANY_COUNT,
            )?,
            scan_interval: span("scanInterval", &spec.scan_interval, self.scan_interval, at_least(100))?,
            stall_timeout: span("stallTimeout", &spec.stall_timeout, self.stall_timeout, at_least(1000))?,
            offline_probe: spec.offline_probe.unwrap_or(self.offline_probe),
            ping_rate: count("pingRate", spec.ping_rate, self.ping_rate, 1..=100_000)?,
            max_ping_interval,
        })
    }

    /// How many messages a worker may have claimed at once.
    pub fn window(&self) -> usize {
        (self.handlers * self.dispatch_list_multiplier).min(self.max_queue_size) as usize
    }

    /// The wait before an offline destination's `attempt`th probe, counted from 1. `Fixed` probing waits for `fixed`.
    pub fn probe_delay(&self, fixed: Duration, attempt: u32) -> Duration {
        match self.offline_probe {
            OfflineProbe::Fixed => fixed,
            OfflineProbe::Backoff => (self.scan_interval.saturating_mul(self.ping_rate) / 100)
                .saturating_mul(attempt)
                .clamp(MIN_INTERVAL, self.max_ping_interval),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{DestinationConfig, Settings};

    #[test]
    fn backoff_probes_grow_evenly_up_to_their_cap() {
        let tuning = Tuning { offline_probe: OfflineProbe::Backoff, ..Tuning::default() };
        let seconds = [1, 2, 3, u32::MAX].map(|n| tuning.probe_delay(Duration::ZERO, n).as_secs_f64());
        assert_eq!(seconds, [22.5, 45.0, 67.5, 3600.0]);
    }

    /// The retries of a destination with this spec, under these settings.
    fn retries(settings: &str, destination: &str) -> Retries {
        let settings = Settings::compile(&serde_yaml::from_str(&format!("{{{settings}}}")).unwrap()).unwrap();
        let spec = serde_yaml::from_str(&format!("{{url: 'http://h', {destination}}}")).unwrap();
        DestinationConfig::compile("shop", "d", &spec, &settings).unwrap().retries
    }

    #[test]
    fn the_default_backoff_applies_only_where_neither_resource_sets_either_field() {
        for (settings, destination, seconds) in [
            ("", "", [5, 60, 600, 3600, 21_600]),
            ("errorGiveup: 1d", "offlineRetry: 1s", [5, 60, 600, 3600, 21_600]),
            ("errorRetry: 6h", "", [21_600; 5]),
            ("", "errorRetry: 6h", [21_600; 5]),
            ("errorBackoff: []", "", [21_600; 5]),
            ("", "errorBackoff: [1]", [1, 21_600, 21_600, 21_600, 21_600]),
            ("errorBackoff: [1]", "errorRetry: 9", [1, 9, 9, 9, 9]),
            ("errorRetry: 9", "errorBackoff: [1]", [1, 9, 9, 9, 9]),
        ] {
            let retries = retries(settings, destination);
            assert_eq!([1, 2, 3, 4, 5].map(|n| retries.delay_after(n).as_secs()), seconds, "{settings}; {destination}");
        }
    }

    #[test]
    fn probes_start_early_only_where_neither_resource_sets_offline_retry() {
        for (settings, destination, seconds) in
            [("", "", [1, 2, 32, 60, 60]), ("offlineRetry: 60s", "", [60; 5]), ("", "offlineRetry: 60s", [60; 5])]
        {
            let retries = retries(settings, destination);
            assert_eq!([1, 2, 6, 7, u32::MAX].map(|n| retries.fixed_probe_delay(n).as_secs()), seconds);
        }
    }

    #[test]
    fn backoff_steps_come_first_and_no_interval_is_under_50_ms() {
        let steps = Some(vec!["0".into(), "1m".into()]);
        let retries = Retries::default().overridden(&None, &Some("1h".into()), &steps, &None).unwrap();
        assert_eq!([1, 2, 3, 99].map(|n| retries.delay_after(n).as_millis()), [50, 60_000, 3_600_000, 3_600_000]);
    }
}
