//! What needs attention. The operator alone judges that, and every view shows its list.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use waystation_message::Queue;

/// The most destinations that one line names.
const MAX_NAMED: usize = 3;

/// Something that needs attention.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Trouble {
    /// Its name in Events, alerts and the runbook, such as `QueueFull`.
    pub kind: String,
    /// How much it matters.
    pub severity: Severity,
    /// The destination's id, unless it is the whole hub's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// What is wrong, in a sentence.
    pub message: String,
    /// What is wrong, without the figures and names that only this trouble has. It is missing if that is `message`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// What to do about it.
    #[serde(default)]
    pub advice: String,
    /// The queue that holds the messages which it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub queue: Option<Queue>,
}

impl Trouble {
    /// What it has in common with the other troubles of its group.
    pub fn cause(&self) -> &str {
        self.cause.as_deref().unwrap_or(&self.message)
    }
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.destination {
            Some(id) => write!(f, "{id}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

/// How much a trouble matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// It may well be intended. It makes no Event and no alert.
    Note,
    /// A destination or a sender is in trouble, and the hub itself works.
    Warning,
    /// The hub itself is in trouble.
    Problem,
}

/// The troubles that have one kind and one cause. It is shown as one line.
pub struct TroubleGroup<'a> {
    /// The first of them.
    pub first: &'a Trouble,
    /// How many there are.
    pub count: usize,
    /// The destinations that they are about.
    pub destinations: BTreeSet<&'a str>,
}

impl<'a> TroubleGroup<'a> {
    /// Groups troubles, and keeps their order.
    pub fn all(troubles: impl IntoIterator<Item = &'a Trouble>) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        let mut places = HashMap::new();
        for trouble in troubles {
            let place = *places.entry((&trouble.kind, trouble.severity, trouble.cause())).or_insert(groups.len());
            if place == groups.len() {
                groups.push(Self { first: trouble, count: 0, destinations: BTreeSet::new() });
            }
            groups[place].count += 1;
            groups[place].destinations.extend(trouble.destination.as_deref());
        }
        groups
    }

    /// What is wrong, without the destinations.
    pub fn message(&self) -> String {
        match self.count {
            1 => self.first.message.clone(),
            count if count == self.destinations.len() => self.first.cause().into(),
            count => format!("{} ({count} times)", self.first.cause()),
        }
    }
}

impl fmt::Display for TroubleGroup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = Vec::from_iter(self.destinations.iter().copied().take(MAX_NAMED)).join(", ");
        match self.destinations.len() {
            0 => {}
            1 => write!(f, "{named}: ")?,
            count @ ..=MAX_NAMED => write!(f, "{count} destinations ({named}): ")?,
            count => write!(f, "{count} destinations ({named} and {} more): ", count - MAX_NAMED)?,
        }
        f.write_str(&self.message())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost_replica(destination: usize, queue: &str, node: &str) -> Trouble {
        Trouble {
            kind: "StreamDegraded".into(),
            severity: Severity::Problem,
            destination: Some(format!("d{destination:03}")),
            message: format!("the stream {queue} has lost its replica on {node}"),
            cause: Some(format!("a stream has lost its replica on {node}")),
            advice: String::new(),
            queue: None,
        }
    }

    #[test]
    fn troubles_of_one_kind_and_cause_are_one_line_with_a_count() {
        let of_one_node = (0..300).flat_map(|number| ["queue", "dead"].map(|queue| lost_replica(number, queue, "n1")));
        let troubles: Vec<_> = of_one_node.chain([lost_replica(7, "queue", "n2")]).collect();
        let lines: Vec<_> = TroubleGroup::all(&troubles).iter().map(ToString::to_string).collect();
        assert_eq!(
            lines,
            [
                "300 destinations (d000, d001, d002 and 297 more): a stream has lost its replica on n1 (600 times)",
                "d007: the stream queue has lost its replica on n2",
            ]
        );
    }
}
