//! What has been told of one destination, and which event is due next. Nothing here does I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use waystation_cluster::{Outage, Report};
use waystation_message::{Position, Timestamp};

use super::event::Event;
use crate::status::delivery::cause_of_outage;
use crate::status::kind::count;

/// A receiver that fails again sooner than this is flapping. It must then stay well for this long to be called so.
const CALM: Duration = Duration::from_mins(10);

/// The shortest time between two sums of one kind.
const SUM_INTERVAL: Duration = Duration::from_mins(1);

/// The record of one destination's events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub(super) struct Told {
    /// The Destination that this is about.
    uid: String,
    /// The time from which the hub has had a destination for its events.
    since: Timestamp,
    /// The latest event, until it has been stored.
    pub unsent: Option<Event>,
    /// The latest outage that has been told. It has an end once that has been told too.
    outage: Option<Outage>,
    is_flapping: bool,
    rejecting: Option<Timestamp>,
    disabled: Option<Timestamp>,
    /// The latest dead letter that has been counted.
    dead_letter: Option<Position>,
    dead_letters_at: Option<Timestamp>,
    /// How far each pod's series of drops has been counted.
    drops: BTreeMap<u64, u64>,
    drops_at: Option<Timestamp>,
}

/// What is known of one destination now.
pub(super) struct Facts<'a> {
    pub report: &'a Report,
    pub dead_letters: Option<DeadLetters>,
    pub drops: &'a Drops,
    pub now: Timestamp,
}

/// A stream of dead letters that is not empty.
#[derive(Clone, Copy)]
pub(super) struct DeadLetters {
    pub length: u64,
    pub first: Position,
    pub last: Position,
}

/// The drops that the pods have reported.
#[derive(Default)]
pub(super) struct Drops {
    /// The count of each series.
    pub counts: BTreeMap<u64, u64>,
    /// The metric's `reason` for the latest.
    pub reason: String,
}

impl Told {
    /// Reads a record. One that is about another Destination, or that cannot be read, has told nothing.
    pub(super) fn read(stored: &[u8], uid: &str, since: Timestamp) -> Self {
        let stored = serde_json::from_slice::<Self>(stored).ok();
        let own = stored.filter(|told| told.uid == uid && told.since == since);
        own.unwrap_or_else(|| Self { uid: uid.into(), since, ..Self::default() })
    }

    /// Makes the next event [`Self::unsent`] if one is due, unless the last one still is.
    pub(super) fn advance(&mut self, facts: &Facts<'_>) {
        if self.unsent.is_none() {
            self.unsent = self
                .outage(facts)
                .or_else(|| self.disabled(facts.report))
                .or_else(|| self.rejecting(facts))
                .or_else(|| self.sum(facts));
        }
    }

    fn outage(&mut self, Facts { report, now, .. }: &Facts<'_>) -> Option<Event> {
        let latest = report.last_outage;
        if let Some(told) = self.outage.as_mut().filter(|told| told.ended.is_none()) {
            // If the report has been lost, only an answer shows that the receiver is back.
            let ended = latest.map_or((report.recent_answers > 0).then_some(*now), |latest| latest.ended)?;
            if self.is_flapping && now.since(ended) < CALM {
                return None;
            }
            told.ended = Some(ended);
            return Some(Event::new("online", ended, "is back online"));
        }
        let told_until = self.outage.and_then(|told| told.ended);
        let is_news = |outage: &Outage| outage.ended.is_none_or(|ended| ended > told_until.unwrap_or(self.since));
        let Outage { began, ended } = latest.filter(is_news)?;
        self.is_flapping = told_until.is_some_and(|until| began.since(until) < CALM);
        self.outage = Some(Outage { began, ended: None });
        let cause = cause_of_outage(report.last_failure.as_ref().filter(|_| ended.is_none()));
        Some(Event::new("offline", began, format!("is offline{cause}")))
    }

    fn disabled(&mut self, report: &Report) -> Option<Event> {
        let disabled = report.last_disabled.filter(|disabled| Some(disabled.at) != self.disabled)?;
        if report.failing.disabled.is_none() && disabled.at < self.since {
            return None;
        }
        self.disabled = Some(disabled.at);
        Some(Event::new("disabled", disabled.at, format!("is disabled, since {}", disabled.cause())))
    }

    fn rejecting(&mut self, Facts { report, now, .. }: &Facts<'_>) -> Option<Event> {
        let began = report.began_rejecting.filter(|began| report.is_rejecting() || *began >= self.since)?;
        // A spell that closely follows another is told only once it has lasted.
        let has_lasted = report.is_rejecting() && now.since(began) >= CALM;
        if self.rejecting.is_some_and(|told| told == began || (began.since(told) < CALM && !has_lasted)) {
            return None;
        }
        self.rejecting = Some(began);
        Some(Event::new("rejecting", began, "rejects half or more of its requests"))
    }

    /// The kind of sum that has waited longer goes first.
    fn sum(&mut self, facts: &Facts<'_>) -> Option<Event> {
        if self.dead_letters_at <= self.drops_at {
            self.dead_letters(facts).or_else(|| self.drops(facts))
        } else {
            self.drops(facts).or_else(|| self.dead_letters(facts))
        }
    }

    /// The stream's own sequences count its dead letters, so a restart neither loses nor repeats one.
    fn dead_letters(&mut self, &Facts { dead_letters, now, .. }: &Facts<'_>) -> Option<Event> {
        let DeadLetters { length, first, last } = dead_letters.filter(|_| is_due(self.dead_letters_at, now))?;
        let new = match self.dead_letter {
            Some(counted) if first.stored <= counted.stored => last.sequence.saturating_sub(counted.sequence),
            _ => length,
        };
        let new = Some(new.min(length)).filter(|new| *new > 0)?;
        self.dead_letter = Some(last);
        self.dead_letters_at = Some(now);
        let text = format!("has {}", count(new, "new dead letter"));
        Some(Event { count: Some(new), ..Event::new("deadlettered", now, text) })
    }

    fn drops(&mut self, &Facts { drops, now, .. }: &Facts<'_>) -> Option<Event> {
        let new = Some(self.untold(drops)).filter(|new| *new > 0 && is_due(self.drops_at, now))?;
        self.drops = drops.counts.clone();
        self.drops_at = Some(now);
        let text = format!("has dropped {} ({})", count(new, "message"), drops.reason);
        Some(Event { count: Some(new), ..Event::new("dropped", now, text) })
    }

    /// How many of these drops no event has counted.
    fn untold(&self, drops: &Drops) -> u64 {
        drops.counts.iter().map(|(series, count)| count.saturating_sub(self.counted(*series))).sum()
    }

    /// How many drops of a series events have counted.
    pub(super) fn counted(&self, series: u64) -> u64 {
        self.drops.get(&series).copied().unwrap_or(0)
    }
}

fn is_due(last_sum: Option<Timestamp>, now: Timestamp) -> bool {
    last_sum.is_none_or(|last| now.since(last) >= SUM_INTERVAL)
}

#[cfg(test)]
mod tests {
    use waystation_cluster::Disabled;

    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp(seconds * 1_000_000)
    }

    /// An owner and an operator. The operator keeps nothing but its stored record, so it restarts at every look.
    #[derive(Default)]
    struct Scene {
        report: Report,
        dead_letters: Option<DeadLetters>,
        drops: Drops,
        stored: Vec<u8>,
        since: u64,
    }

    impl Scene {
        fn change(&mut self, seconds: u64, change: impl FnOnce(&mut Report)) {
            let before = self.report.clone();
            change(&mut self.report);
            self.report.date_changes(&before, at(seconds));
        }

        fn set_offline(&mut self, seconds: u64, is_offline: bool) {
            self.change(seconds, |report| report.next_probe = is_offline.then_some(at(seconds)));
        }

        /// The events that are due, each with its count or else its time.
        fn look(&mut self, seconds: u64) -> Vec<String> {
            let Self { report, dead_letters, drops, stored, since } = self;
            let facts = Facts { report, dead_letters: *dead_letters, drops, now: at(seconds) };
            let next = || {
                let mut told = Told::read(stored, "uid", at(*since));
                told.advance(&facts);
                let event = told.unsent.take()?;
                *stored = serde_json::to_vec(&told).unwrap();
                Some(format!("{} {}", event.kind, event.count.unwrap_or(event.time.0 / 1_000_000)))
            };
            std::iter::from_fn(next).take(9).collect()
        }
    }

    #[test]
    fn what_began_and_ended_while_no_operator_ran_is_still_told_and_only_once() {
        let mut scene = Scene::default();
        scene.set_offline(10, true);
        scene.set_offline(20, false);
        scene.change(30, |report| (report.recent_answers, report.recent_rejections) = (5, 3));
        scene.change(40, |report| report.failing.disabled = Some(Disabled { at: at(40), status: None }));
        scene.change(50, |report| (report.recent_rejections, report.failing.disabled) = (0, None));

        assert_eq!(scene.look(60), ["offline 10", "online 20", "disabled 40", "rejecting 30"]);
        assert!(scene.look(6000).is_empty());
    }

    #[test]
    fn the_first_destination_for_events_hears_what_is_wrong_now_and_not_what_is_over() {
        let mut scene = Scene { since: 100, ..Scene::default() };
        scene.set_offline(10, true);
        scene.set_offline(20, false);
        assert!(scene.look(100).is_empty());
        scene.set_offline(30, true);
        assert_eq!(scene.look(100), ["offline 30"]);
    }

    #[test]
    fn a_receiver_that_flaps_for_a_day_gives_four_events() {
        let mut scene = Scene::default();
        let mut events = Vec::new();
        for turn in 1..=2880 {
            scene.set_offline(turn * 30, turn % 2 == 1);
            events.extend(scene.look(turn * 30));
        }
        assert_eq!(events, ["offline 30", "online 60", "offline 90"]);
        assert!(scene.look(86_400 + 599).is_empty());
        assert_eq!(scene.look(86_400 + 600), ["online 86400"]);
    }

    #[test]
    fn whatever_a_receiver_does_events_alternate_and_end_in_its_last_state() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut scene, mut events, mut now) = (Scene::default(), Vec::new(), 0);
            for _ in 0..60 {
                now += random.u64(1..400);
                scene.set_offline(now, random.bool());
                events.extend(if random.bool() { scene.look(now) } else { Vec::new() });
            }
            events.extend(scene.look(now + 600));
            let alternate = events.iter().zip(["offline", "online"].iter().cycle()).all(|(a, b)| a.starts_with(b));
            assert!(alternate, "{seed}: {events:?}");
            assert_eq!(events.len() % 2 == 1, scene.report.next_probe.is_some(), "{seed}: {events:?}");
        }
    }

    #[test]
    fn a_second_spell_of_rejections_is_told_once_it_has_lasted() {
        let mut scene = Scene::default();
        scene.change(10, |report| (report.recent_answers, report.recent_rejections) = (5, 5));
        assert_eq!(scene.look(10), ["rejecting 10"]);
        scene.change(20, |report| report.recent_rejections = 0);
        scene.change(30, |report| report.recent_rejections = 5);
        assert!(scene.look(629).is_empty());
        assert_eq!(scene.look(630), ["rejecting 30"]);
        assert!(scene.look(9000).is_empty());
    }

    #[test]
    fn a_disabled_destination_does_not_go_offline_too() {
        let mut scene = Scene::default();
        scene.change(10, |report| report.failing.disabled = Some(Disabled { at: at(10), status: Some(410) }));
        scene.set_offline(11, true);
        assert_eq!(scene.look(12), ["disabled 10"]);
    }

    #[test]
    fn a_lost_report_is_not_taken_for_a_recovery() {
        let mut scene = Scene::default();
        scene.set_offline(10, true);
        assert_eq!(scene.look(10), ["offline 10"]);
        scene.report = Report::default();
        assert!(scene.look(20).is_empty());
        scene.report.recent_answers = 1;
        assert_eq!(scene.look(30), ["online 30"]);
    }

    #[test]
    fn dead_letters_are_summed_once_a_minute_also_in_a_stream_that_was_made_again() {
        let letters = |first: [u64; 2], last: [u64; 2]| {
            let [first, last] = [first, last].map(|[sequence, seconds]| Position { sequence, stored: at(seconds) });
            Some(DeadLetters { length: last.sequence - first.sequence + 1, first, last })
        };
        let mut scene = Scene { dead_letters: letters([1, 1], [3, 2]), ..Scene::default() };
        assert_eq!(scene.look(5), ["deadlettered 3"]);
        scene.dead_letters = letters([2, 1], [10, 30]);
        assert!(scene.look(64).is_empty());
        assert_eq!(scene.look(65), ["deadlettered 7"]);
        assert!(scene.look(500).is_empty());
        scene.dead_letters = letters([1, 600], [2, 601]);
        assert_eq!(scene.look(602), ["deadlettered 2"]);
    }

    #[test]
    fn each_drop_of_each_pod_is_counted_once() {
        let mut scene = Scene::default();
        scene.drops.counts = [(1, 4), (2, 1)].into();
        assert_eq!(scene.look(0), ["dropped 5"]);
        scene.drops.counts = [(1, 6), (2, 1), (3, 1)].into();
        assert!(scene.look(59).is_empty());
        assert_eq!(scene.look(60), ["dropped 3"]);
        assert!(scene.look(600).is_empty());
    }
}
