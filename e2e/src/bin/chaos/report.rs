//! The result of a run, as Markdown.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::ledger::{Audit, HistoryAudit};

const EXAMPLES: usize = 12;

pub struct Report {
    pub seed: u64,
    pub took: Duration,
    pub faults: BTreeMap<&'static str, BTreeMap<&'static str, usize>>,
    pub answers: BTreeMap<String, u64>,
    pub audit: Audit,
    pub history: HistoryAudit,
    pub recovered_in: Option<Duration>,
    pub metric_problems: Vec<String>,
    pub recovery_problems: Vec<String>,
}

impl Report {
    pub fn passed(&self) -> bool {
        self.checks().iter().all(|(_, _, problems)| problems.is_empty())
    }

    /// Each promise, what was seen of it, and what broke it.
    fn checks(&self) -> [(&'static str, String, &[String]); 7] {
        let Audit { delivered, dead_letters, purged, from_history, ordered, repeats, resent, .. } = self.audit;
        let recovery = self.recovered_in.map_or("never".to_owned(), |took| format!("{took:.1?} after the load ended"));
        [
            (
                "Nothing lost",
                format!(
                    "{delivered} copies delivered, {dead_letters} dead letters, {purged} purged, {from_history} resent"
                ),
                &self.audit.lost,
            ),
            ("Bytes intact", "the body, id, destination and token of every request".to_owned(), &self.audit.corrupted),
            ("Each key in order", format!("{ordered} ordered messages"), &self.audit.reordered),
            (
                "Duplicates bounded",
                format!("{repeats} by the hub, {resent} from senders that posted again"),
                &self.audit.excess_repeats,
            ),
            (
                "History is true",
                format!(
                    "{} copies shown as delivered, {} unrecorded after faults",
                    self.history.delivered, self.history.unrecorded
                ),
                &self.history.problems,
            ),
            ("Metrics add up", "against the ledger and the streams".to_owned(), &self.metric_problems),
            ("Recovered unaided", recovery, &self.recovery_problems),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let faults: usize = self.faults.values().flat_map(BTreeMap::values).sum();
        let seed = self.seed;
        let accepted = self.audit.accepted;
        let seconds = self.took.as_secs();
        writeln!(out, "\nSeed {seed}: {faults} faults and {accepted} accepted messages in {seconds} s.")?;
        writeln!(out, "Posts: {}.\n\n| Subject | Faults |\n|---|---|", list(&self.answers))?;
        for (subject, harms) in &self.faults {
            writeln!(out, "| {subject} | {} |", list(harms))?;
        }
        writeln!(out, "\n| Check | Seen | Result |\n|---|---|---|")?;
        for (promise, seen, problems) in self.checks() {
            let result = if problems.is_empty() { "held".to_owned() } else { format!("BROKEN ({})", problems.len()) };
            writeln!(out, "| {promise} | {seen} | {result} |")?;
        }
        for (promise, _, problems) in self.checks().into_iter().filter(|(_, _, problems)| !problems.is_empty()) {
            writeln!(out, "\n{promise}:")?;
            // The examples are spread over the run, so that they show more than its first incident.
            for problem in problems.iter().step_by(problems.len().div_ceil(EXAMPLES)) {
                writeln!(out, "- {problem}")?;
            }
        }
        Ok(())
    }
}

fn list(counts: &BTreeMap<impl fmt::Display, impl fmt::Display>) -> String {
    counts.iter().map(|(what, count)| format!("{what} {count}")).collect::<Vec<_>>().join(", ")
}
