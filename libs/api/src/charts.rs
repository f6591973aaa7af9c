//! The answers of `GET /v1/chart` and `GET /v1/rates`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use waystation_message::Tally;

/// How far back a chart reaches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChartSpan {
    /// 60 steps of a minute.
    #[default]
    Hour,
    /// 96 steps of 15 minutes.
    Day,
}

/// What a chart is wanted of.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ChartQuery {
    /// A destination's id. Without it, the chart is of the whole hub.
    pub destination: Option<String>,
    /// How far back it reaches.
    pub span: ChartSpan,
}

/// Attempts over time.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Chart {
    /// The length of each step.
    pub step_seconds: u64,
    /// The steps, oldest first. The last is still under way.
    pub points: Vec<Point>,
}

/// One step of a chart.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Point {
    /// When it began, in RFC 3339.
    pub time: String,
    /// The attempts that ended in it. It is missing if the operator was not listening then.
    pub attempts: Option<Tally>,
}

/// Attempts a second, over about the last minute.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rates {
    /// All destinations together.
    pub hub: Rate,
    /// Each destination that has had an attempt within a day, by its id.
    pub destinations: BTreeMap<String, Rate>,
    /// Whether a destination that is left out is known to have had no attempt.
    pub complete: bool,
}

/// Attempts a second, by their result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rate {
    /// Successes.
    pub delivered: f64,
    /// Errors, and attempts that found the destination offline.
    pub failed: f64,
    /// How long an attempt took on average, unless none has ended.
    #[serde(rename = "latencyMillis", skip_serializing_if = "Option::is_none")]
    pub latency_millis: Option<f64>,
}
