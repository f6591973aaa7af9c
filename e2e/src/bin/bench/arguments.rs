//! The benchmark's command line.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use waystation_e2e::optimised_release;

/// Measures the hub against its targets. Exits with 1 if a measurement fails, and not if a target is missed.
#[derive(Parser)]
pub struct Arguments {
    /// The rows to measure. By default, all.
    #[arg(long, value_delimiter = ',')]
    pub rows: Vec<Row>,
    /// Rounds of each measurement, of which the median is reported.
    #[arg(long, default_value_t = 3, value_parser = positive)]
    pub rounds: u64,
    /// Seconds of load in a round.
    #[arg(long, default_value_t = 5, value_parser = positive)]
    pub seconds: u64,
    /// The large backlog, the dead letters, an hour of history and the messages to resend. The small backlog is a tenth of it.
    #[arg(long, default_value_t = 1_000_000, value_parser = positive)]
    pub messages: u64,
    /// Rounds of the large backlog, and of the retries.
    #[arg(long, default_value_t = 1, value_parser = positive)]
    pub backlog_rounds: u64,
    /// How many retries come due at once.
    #[arg(long, default_value_t = 400_000, value_parser = positive)]
    pub retries: u64,
    /// The retries' rate is taken after this many seconds, if they have not all been delivered by then.
    #[arg(long, default_value_t = 20, value_parser = positive)]
    pub retry_seconds: u64,
    /// The previous release's binary. By default, the one from `scripts/released.sh --release`.
    #[arg(long, default_value_os_t = optimised_release(), hide_default_value = true)]
    pub previous_release: PathBuf,
    /// How many destinations the row `many` creates.
    #[arg(long, default_value_t = 1000, value_parser = positive)]
    pub destinations: u64,
    /// How many NATS nodes the row `many` has: 1 or 3.
    #[arg(long, default_value_t = 3)]
    pub nodes: usize,
    /// Seconds for which the row `many` watches the idle processes.
    #[arg(long, default_value_t = 20, value_parser = positive)]
    pub idle_seconds: u64,
}

impl Arguments {
    /// Whether any of these rows is to be measured.
    pub fn wants(&self, rows: &[Row]) -> bool {
        let wants_speed = self.rows.contains(&Row::Speed);
        self.rows.is_empty()
            || rows.iter().any(|row| self.rows.contains(row) || wants_speed && Row::SPEED.contains(row))
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Row {
    /// The rows from `one-node` to `latency`, which take about ten minutes together.
    Speed,
    /// The rate on one NATS node, against the previous release.
    OneNode,
    /// The same on three nodes.
    Cluster,
    /// The same on three nodes, with 10 KiB bodies.
    Medium,
    /// The same on three nodes, to three destinations.
    FanOut,
    /// The same on three nodes, with 100 ordering keys.
    Ordered,
    /// The same on three nodes, with an idempotency key on each message.
    Keyed,
    /// The same on one node, for retries that come due at once.
    Retries,
    /// The time to delivery at 1,000 messages a second, on three nodes.
    Latency,
    /// The room that a waiting message takes, against the previous release.
    Disk,
    /// Draining a large backlog against a small one, and the memory that it takes.
    Drain,
    /// A healthy destination beside 10 that hang.
    Isolation,
    /// From `kubectl apply` to Ready.
    Apply,
    /// Many destinations at default sizes.
    Many,
    /// A queue that grows from the pool, and gives the space back.
    Elastic,
    /// A filter on the body.
    Filter,
    /// 64 KiB bodies.
    Large,
    /// Batches out and arrays in, against single messages.
    Bulk,
    /// Listing and replaying dead letters.
    DeadLetters,
    /// A receiver that answers 429 beyond 100 a second, with and without `Retry-After`.
    Throttled,
    /// The rate with history, and with bodies in it, against history off.
    History,
    /// Finding messages in a history of ten times `--messages`.
    HistorySearch,
    /// Resending `--messages` messages while a sender posts.
    Resend,
}

impl Row {
    /// The rows that [`Self::Speed`] stands for.
    pub const SPEED: &[Self] = &[
        Self::OneNode,
        Self::Cluster,
        Self::Medium,
        Self::FanOut,
        Self::Ordered,
        Self::Keyed,
        Self::Retries,
        Self::Latency,
    ];
}

fn positive(text: &str) -> Result<u64, std::num::ParseIntError> {
    text.parse().map(std::num::NonZeroU64::get)
}
