//! What a destination's filter makes of a message, entry by entry.

use waystation_api::{RouteVerdict, RuleResult};
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_routing::{Entry, FilterError, Origin, Verdict};

/// How many entries of each list are shown, besides those that are met or leave the filter undecided.
const MAX_SHOWN: usize = 10;

pub(super) fn describe(
    settings: &Settings,
    destination: &DestinationConfig,
    origin: Origin,
    verdict: &Verdict,
) -> RouteVerdict {
    let rule = |entry| format!("{entry} ({})", destination.describe_rule(entry));
    let keeps_dead_letters = destination.durable && !settings.dead_letter_retention.is_zero();
    let fate = if keeps_dead_letters { "become a dead letter" } else { "be dropped" };
    let mut reasons = vec![match (&verdict.undecided, verdict.included_by, verdict.excluded_by) {
        _ if verdict.is_withheld && destination.origin == Origin::Hub => {
            "it gets only the hub's events, and a tenant only those of its own namespace (hubEvents)".into()
        }
        _ if verdict.is_withheld && origin == Origin::Hub => "it does not get the hub's events (hubEvents)".into(),
        _ if verdict.is_withheld => "its tenant is not offered this sender's messages (tenants[].senders)".into(),
        (Some(FilterError { entry, kind, failure }), ..) => {
            format!("undecided, so it would {fate} (filter_failed); {entry}.{kind} failed: {failure}")
        }
        (None, _, Some(position)) => format!("excluded by {}", rule(Entry::Exclude(position))),
        (None, Some(position), None) => format!("included by {}", rule(Entry::Include(position))),
        (None, None, None) => "meets no include entry".into(),
    }];
    for FilterError { entry, failure, .. } in &verdict.lacking {
        reasons.push(format!("{entry} is not met: {failure}"));
    }
    let (rules, rules_left_out) = results(destination, verdict);
    RouteVerdict {
        id: destination.id.to_string(),
        matches: verdict.matches(),
        rule: reasons.join("; "),
        rules,
        rules_left_out,
        ..RouteVerdict::default()
    }
}

/// The entries that are shown, and the number of the others.
fn results(destination: &DestinationConfig, verdict: &Verdict) -> (Vec<RuleResult>, usize) {
    let may_be_included = verdict.included_by.is_some() || verdict.undecided.is_some() || verdict.excluded_by.is_some();
    let lists = [
        (Entry::Include as fn(usize) -> Entry, verdict.included_by, !verdict.is_withheld),
        (Entry::Exclude, verdict.excluded_by, may_be_included),
    ];
    let mut shown = Vec::new();
    let mut left_out = 0;
    for (entry_at, met, is_tried) in lists {
        let texts =
            (0..).map(|position| destination.describe_rule(entry_at(position))).take_while(|text| !text.is_empty());
        for (position, text) in texts.enumerate() {
            let entry = entry_at(position);
            let cause_in =
                |errors: &[FilterError]| Some(errors.iter().find(|error| error.entry == entry)?.failure.to_string());
            let (result, cause) = match cause_in(&verdict.failed) {
                _ if met == Some(position) => ("met", None),
                _ if !is_tried || met.is_some_and(|met| met < position) => ("not tried", None),
                Some(cause) => ("failed", Some(cause)),
                None => ("not met", cause_in(&verdict.lacking)),
            };
            let decides = result == "met" || verdict.undecided.as_ref().is_some_and(|error| error.entry == entry);
            if position < MAX_SHOWN || decides {
                shown.push(RuleResult { entry: entry.to_string(), text, result: result.into(), cause });
            } else {
                left_out += 1;
            }
        }
    }
    (shown, left_out)
}
