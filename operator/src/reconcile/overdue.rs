//! Telling an edit that is stuck from one that is on its way.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::finding::{Finding, Reason};

const MAX_PROGRESSING: Duration = Duration::from_mins(1);

/// Since when each Destination has been `Progressing`, by its uid.
#[derive(Default)]
pub(super) struct Progressing(HashMap<String, Instant>);

impl Progressing {
    /// Changes the reason of each finding that has been `Progressing` for too long.
    pub(super) fn mark_overdue(&mut self, findings: &mut HashMap<String, Finding>, now: Instant) {
        let earlier = std::mem::take(&mut self.0);
        for (uid, finding) in findings.iter_mut().filter(|(_, finding)| finding.reason == Reason::Progressing) {
            let since = earlier.get(uid).copied().unwrap_or(now);
            self.0.insert(uid.clone(), since);
            if now - since > MAX_PROGRESSING {
                finding.reason = Reason::Overdue;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_minute_without_a_break_is_overdue() {
        let start = Instant::now();
        let mut progressing = Progressing::default();
        let mut pass = |seconds, reason: Reason| {
            let mut findings = HashMap::from([("uid".to_owned(), reason.because(""))]);
            progressing.mark_overdue(&mut findings, start + Duration::from_secs(seconds));
            findings["uid"].reason
        };
        assert_eq!(pass(0, Reason::Progressing), Reason::Progressing);
        assert_eq!(pass(61, Reason::Progressing), Reason::Overdue);
        assert_eq!(pass(62, Reason::Ready), Reason::Ready);
        assert_eq!(pass(63, Reason::Progressing), Reason::Progressing);
    }
}
