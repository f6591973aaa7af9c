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
use waystation_dispatcher::DELIVERY_LOG;
use waystation_operator::admin::AUDIT_LOG;

use crate::flags::{Common, LogFormat};

/// Each place in the code may log this many lines at once, and then one in each `REFILL`.
const BURST: u32 = 20;
const REFILL: Duration = Duration::from_secs(2);

static SUPPRESSED: LazyLock<prometheus::IntCounterVec> = LazyLock::new(|| {
    waystation_queue::metrics::counter("log_lines_suppressed_total", "Log lines that the rate limit left out.", &[])
});

pub(crate) fn start(common: &Common) {
    // Libraries stay quiet at every level: their debug lines hold URLs and headers, and so credentials.
    let targets = Targets::new()
        .with_target("waystation", common.log_level)
        .with_targets([DELIVERY_LOG, AUDIT_LOG].map(|target| (target, Level::INFO)))
        .with_default(LevelFilter::OFF);
    let is_terminal = std::io::stderr().is_terminal();
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    let lines = match common.log_format.unwrap_or(if is_terminal { LogFormat::Text } else { LogFormat::Json }) {
        LogFormat::Text => lines.with_ansi(is_terminal).with_target(false).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).with_span_list(false).boxed(),
    };
    SUPPRESSED.with_label_values(&[] as &[&str]);
    tracing_subscriber::registry().with(lines).with(RateLimit::default()).with(targets).init();
}

/// For each place in the code, the time at which it will have its whole burst again.
#[derive(Default)]
struct RateLimit(Mutex<HashMap<Identifier, Instant>>);

impl<S: Subscriber> Layer<S> for RateLimit {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        if [DELIVERY_LOG, AUDIT_LOG].contains(&event.metadata().target()) {
            return true;
        }
        let (now, mut places) = (Instant::now(), self.0.lock());
        let rested = places.entry(event.metadata().callsite()).or_insert(now);
        let allowed = *rested < now + REFILL * BURST;
        if allowed {
            *rested = now.max(*rested) + REFILL;
        } else {
            SUPPRESSED.with_label_values(&[] as &[&str]).inc();
        }
        allowed
    }
}
