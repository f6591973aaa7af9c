//! How many events may go out, and whose. The others wait, and none is lost by that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use waystation_message::Timestamp;

/// After a burst, the whole hub sends one event in this time. A Slack webhook takes no more.
const INTERVAL: Duration = Duration::from_secs(1);
const BURST: u32 = 20;

#[derive(Default)]
pub(super) struct Pace {
    /// The turns up to this time have been used.
    used_until: Timestamp,
    /// The namespace that has had the last turn.
    last: String,
}

impl Pace {
    /// Takes the events that may go now from the front of each namespace's line. The namespaces take turns.
    pub(super) fn choose<T>(&mut self, mut lines: BTreeMap<&str, VecDeque<T>>, now: Timestamp) -> Vec<T> {
        self.used_until = self.used_until.clamp(now.before(INTERVAL * BURST), now);
        let mut chosen = Vec::new();
        while self.used_until + INTERVAL <= now {
            lines.retain(|_, line| !line.is_empty());
            let Some(&next) = lines.keys().find(|name| **name > self.last.as_str()).or(lines.keys().next()) else {
                break;
            };
            chosen.extend(lines.get_mut(next).and_then(VecDeque::pop_front));
            self.last = next.into();
            self.used_until = self.used_until + INTERVAL;
        }
        chosen
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_failures_come_one_a_second_and_do_not_hold_up_another_namespace() {
        let at = |seconds: u64| Timestamp(1 << 40) + Duration::from_secs(seconds);
        let crowd = || ("crowded", VecDeque::from(vec!["crowded"; 1000]));
        let mut pace = Pace::default();

        assert_eq!(pace.choose([crowd()].into(), at(0)).len(), 20);
        assert!(pace.choose([crowd()].into(), at(0)).is_empty());
        assert_eq!((1..=60).map(|second| pace.choose([crowd()].into(), at(second)).len()).sum::<usize>(), 60);
        assert_eq!(pace.choose([crowd(), ("alone", ["alone"].into())].into(), at(61)), ["alone"]);
    }
}
