//! The loads under which this release is compared with the previous one.

use crate::arguments::Row;
use crate::throughput::Scenario;

/// A load that both releases are put under.
pub struct Load {
    pub row: Row,
    pub scenario: Scenario,
}

pub const LOADS: [Load; 7] = [
    Load { row: Row::OneNode, scenario: Scenario::OneNode },
    Load { row: Row::Cluster, scenario: Scenario::Cluster },
    Load { row: Row::Medium, scenario: Scenario::Medium },
    Load { row: Row::FanOut, scenario: Scenario::FanOut },
    Load { row: Row::Ordered, scenario: Scenario::Ordered },
    Load { row: Row::Keyed, scenario: Scenario::Keyed },
    Load { row: Row::Retries, scenario: Scenario::Retries },
];
