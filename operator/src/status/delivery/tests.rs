//! Each way in which a destination can be unwell: when it is fresh, after a quiet hour, and after a restart.

use waystation_api::{HubStatus, QueueUse};
use waystation_crds::resource::LastFailure;

use super::*;
use crate::finding::Verdicts;
use crate::status::health;

const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

/// What a destination's troubles are judged from.
#[derive(Clone)]
struct Facts {
    status: DestinationStatus,
    report: Report,
    first_error: Option<Timestamp>,
    rate: Rate,
    pace: Pace,
    drops_rejected: bool,
    now: Timestamp,
}

impl Facts {
    fn new(change: impl FnOnce(&mut Self)) -> Self {
        let status = DestinationStatus {
            state: Some(State::Online),
            ready: true,
            owner: Some("dispatcher-0".into()),
            ..DestinationStatus::without_queues("d".into(), "hub".into(), "d".into())
        };
        let pace = Pace { handlers: 10, ..Pace::default() };
        let (report, rate) = Default::default();
        let mut facts = Self { status, report, first_error: None, rate, pace, drops_rejected: false, now: NOW };
        change(&mut facts);
        facts
    }

    fn queue(&mut self, messages: u64, oldest_age_seconds: u64) {
        self.status.queued = Some(messages);
        let used = QueueUse { messages, oldest_age_seconds: Some(oldest_age_seconds), ..QueueUse::default() };
        self.status.queues.insert(Queue::Queue, used);
    }

    fn answer(&mut self, answers: u64, rejections: u64) {
        self.report.recent_answers = answers;
        self.report.recent_rejections = rejections;
    }

    fn retry(&mut self, messages: u64) {
        self.status.retrying = Some(messages);
        self.first_error = Some(NOW);
    }

    /// No request has ended for an hour, so the counts of recent attempts have run out.
    fn after_a_quiet_hour(mut self) -> Self {
        self.now = NOW + Duration::from_mins(61);
        self.answer(0, 0);
        self.rate = Rate::default();
        self
    }

    /// Every pod has started again, and knows only what is stored.
    fn after_a_restart(mut self) -> Self {
        self.answer(0, 0);
        self.rate = Rate::default();
        self.first_error = None;
        self
    }

    fn judged(&self) -> HubStatus {
        let Self { ref status, ref report, first_error, rate, pace, drops_rejected, now } = *self;
        let troubles = Delivery {
            status,
            report,
            disabled: report.failing.disabled,
            first_error,
            rate,
            pace,
            drops_rejected,
            now,
        }
        .troubles();
        let mut hub = HubStatus { destinations: vec![status.clone()], troubles, ..HubStatus::default() };
        health::conclude(&mut hub, Verdicts::default());
        hub
    }

    fn kinds(&self) -> String {
        self.judged().destinations[0].troubles.join(" ")
    }

    fn message(&self, kind: Kind) -> String {
        self.judged().troubles.into_iter().find(|trouble| kind.is(trouble)).unwrap().message
    }
}

fn offline(facts: &mut Facts) {
    facts.queue(5, 600);
    facts.status.state = Some(State::Offline);
    facts.report.next_probe = Some(NOW);
    facts.status.last_failure =
        Some(LastFailure { status: Some(503), message: "private".into(), ..Default::default() });
}

fn blocked(facts: &mut Facts) {
    facts.queue(5, 600);
    facts.status.state = Some(State::Blocked);
    facts.status.blocked_by = Some("a Secret is missing".into());
}

fn rejects(answers: u64, rejections: u64) -> impl FnOnce(&mut Facts) {
    move |facts| {
        facts.answer(answers, rejections);
        facts.retry(rejections);
    }
}

fn gives_up(facts: &mut Facts) {
    facts.answer(50, 50);
    facts.status.dead_letters = Some(50);
}

fn blocks_a_key(facts: &mut Facts) {
    facts.retry(3);
    facts.status.blocked_keys = 1;
}

fn has_no_owner(facts: &mut Facts) {
    facts.queue(5, 600);
    facts.status.owner = None;
}

fn is_invalid(facts: &mut Facts) {
    facts.status.ready = false;
    facts.status.reason = "InvalidSpec".into();
}

fn lags(per_second: f64, latency_millis: f64, pace: Pace) -> impl FnOnce(&mut Facts) {
    move |facts| {
        facts.queue(500, 61);
        facts.rate = Rate { delivered: per_second, failed: 0.0, latency_millis: Some(latency_millis) };
        facts.pace = pace;
    }
}

#[test]
fn an_unwell_destination_is_named_when_fresh_after_a_quiet_hour_and_after_a_restart() {
    let ten = Pace { handlers: 10, ..Pace::default() };
    let table = [
        (Facts::new(offline), ["Offline"; 3]),
        (Facts::new(blocked), ["Blocked"; 3]),
        (Facts::new(rejects(50, 50)), ["Rejecting Retrying", "RetriesOld Retrying", "Retrying"]),
        (Facts::new(rejects(700, 100)), ["Retrying", "RetriesOld Retrying", "Retrying"]),
        (Facts::new(rejects(4, 4)), ["Retrying", "RetriesOld Retrying", "Retrying"]),
        (Facts::new(gives_up), ["Rejecting DeadLetters", "DeadLetters", "DeadLetters"]),
        (Facts::new(blocks_a_key), ["KeysBlocked Retrying", "RetriesOld KeysBlocked Retrying", "KeysBlocked Retrying"]),
        (Facts::new(lags(1.25, 8000.0, ten)), ["Lagging"; 3]),
        (Facts::new(has_no_owner), ["NoOwner"; 3]),
        (Facts::new(is_invalid), ["NotReady"; 3]),
    ];
    for (fresh, expected) in table {
        let moments = [fresh.clone(), fresh.clone().after_a_quiet_hour(), fresh.after_a_restart()];
        assert_eq!(moments.each_ref().map(Facts::kinds), expected);
        for hub in moments.map(|facts| facts.judged()) {
            assert!(!hub.healthy && !hub.destinations[0].healthy, "{expected:?}");
            assert!(hub.destinations[0].urgency() < Facts::new(|_| {}).judged().destinations[0].urgency());
        }
    }
}

#[test]
fn a_short_backlog_a_handover_and_a_suspension_are_no_warning() {
    let busy = Facts::new(|facts| facts.queue(10_000, 60)).judged();
    assert!(busy.healthy && busy.destinations[0].healthy && busy.troubles.is_empty());

    let handed_over = Facts::new(|facts| facts.status.owner = None).judged();
    assert!(handed_over.healthy && !handed_over.destinations[0].healthy);

    let suspended = Facts::new(|facts| {
        offline(facts);
        facts.status.state = Some(State::Suspended);
    });
    assert_eq!(suspended.kinds(), "Suspended");
    assert!(suspended.judged().healthy);
}

#[test]
fn a_receiver_keeps_rejecting_from_half_of_its_answers() {
    assert_eq!(Facts::new(rejects(100, 49)).kinds(), "Retrying");
    assert_eq!(Facts::new(rejects(100, 50)).kinds(), "Rejecting Retrying");
}

#[test]
fn lagging_gives_the_latency_and_the_bound() {
    let pace = |rate_limit, is_ordered| Pace { handlers: 10, rate_limit, is_ordered, is_batched: false };
    for (facts, said) in [
        (lags(1.25, 8000.0, pace(None, false)), "takes 8.0 s a request, and handlers (10 at a time) is the bound"),
        (lags(1.25, 8000.0, pace(Some(2.0), false)), "handlers (10 at a time) is the bound"),
        (lags(2.0, 30.0, pace(Some(2.0), false)), "takes 30 ms a request, and rateLimit (2 a second) is the bound"),
        (lags(1.0, 1000.0, pace(Some(50.0), true)), "ordering (one at a time for each key) is the bound"),
        (
            lags(1.0, 10.0, pace(Some(50.0), false)),
            "neither handlers nor rateLimit has been reached in the last minute",
        ),
    ] {
        let message = Facts::new(facts).message(Kind::Lagging);
        assert!(message.starts_with("its oldest queued message is 1m1s old") && message.ends_with(said), "{message}");
    }
}

#[test]
fn rejected_messages_that_are_not_kept_are_said_to_be_dropped() {
    let facts = Facts::new(|facts| {
        facts.answer(50, 50);
        facts.drops_rejected = true;
    });
    assert!(facts.message(Kind::Rejecting).ends_with("and those messages were dropped"));
}

#[test]
fn no_trouble_quotes_a_receivers_answer() {
    assert_eq!(Facts::new(offline).message(Kind::Offline), "the destination is offline: it answers 503");
}
