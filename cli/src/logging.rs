//! Structured logs on standard error, with a limit on how often any one line repeats.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::util::SubscriberInitExt;
use waystation_cluster::action::AUDIT_LOG;
use waystation_dispatcher::DELIVERY_LOG;

use crate::flags::{Common, LogFormat};

/// Each place in the code may log this many lines at once, and then one in each `REFILL`.
const BURST: u32 = 20;
const REFILL: Duration = Duration::from_secs(2);

/// The log targets that record each delivery and each change. No level or rate limit leaves out their lines.
const RECORDS: [&str; 2] = [DELIVERY_LOG, AUDIT_LOG];

static SUPPRESSED: LazyLock<prometheus::IntCounter> = LazyLock::new(|| {
    let no_labels: &[&str] = &[];
    waystation_telemetry::metrics::counter("log_lines_suppressed_total", "Log lines that the rate limit left out.", &[])
        .with_label_values(no_labels)
});

/// Sets up logging for the whole process.
pub(crate) fn start(common: &Common) {
    // Libraries stay quiet at every level: their debug lines hold URLs and headers, and so credentials.
    let targets = Targets::new()
        .with_target("waystation", common.log_level)
        .with_targets(RECORDS.map(|target| (target, Level::INFO)))
        .with_default(LevelFilter::OFF);
    let is_terminal = std::io::stderr().is_terminal();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let default_format = if is_terminal { LogFormat::Text } else { LogFormat::Json };
    let lines = match common.log_format.unwrap_or(default_format) {
        LogFormat::Text => lines.with_ansi(is_terminal).with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    // The counter starts at zero, so that Prometheus sees its first increase.
    LazyLock::force(&SUPPRESSED);
    tracing_subscriber::registry().with(lines).with(RateLimit::default()).with(targets).init();
}

/// Leaves out the lines of a place in the code that logs too often.
#[derive(Default)]
struct RateLimit {
    /// For each place, the time at which it will have its whole burst again.
    refilled_at: Mutex<HashMap<Identifier, Instant>>,
}

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if RECORDS.contains(&event.metadata().target()) {
            return true;
        }
        let now = Instant::now();
        let mut places = self.refilled_at.lock();
        let refilled_at = places.entry(event.metadata().callsite()).or_insert(now);
        let is_allowed = *refilled_at < now + REFILL * BURST;
        if is_allowed {
            *refilled_at = now.max(*refilled_at) + REFILL;
        } else {
            SUPPRESSED.inc();
        }
        is_allowed
    }
}
