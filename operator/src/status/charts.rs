//! The attempts of the last minute, hour and day, for each destination and for the whole hub.
//!
//! Every operator listens to the dispatchers' broadcasts and keeps them in memory, so any can answer the admin API.
//! The time before it started, and any step in which it was cut off from NATS throughout, is unknown and not zero.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;
use waystation_api::{Chart, ChartSpan, Point, Rate, Rates};
use waystation_cluster::activity::Listener;
use waystation_jetstream::Nats;
use waystation_message::{Tally, Timestamp};

/// The most destinations that have charts. One that is busy all day takes about 6 KB.
const MAX_DESTINATIONS: usize = 2500;

const TICK: Duration = Duration::from_secs(1);

/// How finely one stretch of time is kept.
#[derive(Clone, Copy)]
struct Scale {
    /// Its place in a [`Series`].
    index: usize,
    step_seconds: u64,
    steps: u64,
}

const MINUTE: Scale = Scale { index: 0, step_seconds: 5, steps: 12 };
const HOUR: Scale = Scale { index: 1, step_seconds: 60, steps: 60 };
const DAY: Scale = Scale { index: 2, step_seconds: 15 * 60, steps: 96 };

impl Scale {
    /// The numbers of the steps that end with the present one. Step 0 began in 1970.
    fn steps_until(self, now: Timestamp) -> std::ops::RangeInclusive<u64> {
        let present = now.since(Timestamp(0)).as_secs() / self.step_seconds;
        present.saturating_sub(self.steps - 1)..=present
    }

    fn start_of(self, step: u64) -> Timestamp {
        Timestamp(0) + Duration::from_secs(step * self.step_seconds)
    }
}

/// For each scale, the steps in which something was noted, oldest first.
#[derive(Default)]
struct Series([VecDeque<(u64, Tally)>; 3]);

impl Series {
    fn add(&mut self, attempts: &Tally, now: Timestamp) {
        for scale in [MINUTE, HOUR, DAY] {
            let kept = scale.steps_until(now);
            let steps = &mut self.0[scale.index];
            while steps.pop_front_if(|(step, _)| *step < *kept.start()).is_some() {}
            match steps.back_mut() {
                // A clock that has gone back adds to the latest step, so that the steps stay in order.
                Some((step, tally)) if *step >= *kept.end() => tally.add(attempts),
                _ => steps.push_back((*kept.end(), *attempts)),
            }
        }
    }

    fn at(&self, scale: Scale, step: u64) -> Option<Tally> {
        let steps = &self.0[scale.index];
        steps.binary_search_by_key(&step, |(step, _)| *step).ok().map(|place| steps[place].1)
    }

    fn is_older_than_a_day(&self, now: Timestamp) -> bool {
        self.0[DAY.index].back().is_none_or(|(step, _)| step < DAY.steps_until(now).start())
    }
}

#[derive(Default)]
struct Book {
    /// All destinations together. It has every step in which the operator was listening, even one with no attempt.
    hub: Series,
    destinations: HashMap<String, Series>,
    listening_since: Option<Timestamp>,
}

impl Book {
    fn mark_listening(&mut self, now: Timestamp) {
        self.listening_since.get_or_insert(now);
        let starts_a_step = self.hub.at(DAY, *DAY.steps_until(now).end()).is_none();
        if starts_a_step {
            self.destinations.retain(|_, series| !series.is_older_than_a_day(now));
        }
        self.hub.add(&Tally::default(), now);
    }

    fn add(&mut self, destination: String, attempts: &Tally, now: Timestamp) {
        self.mark_listening(now);
        self.hub.add(attempts, now);
        if self.is_counted(&destination) {
            self.destinations.entry(destination).or_default().add(attempts, now);
        }
    }

    fn is_counted(&self, destination: &str) -> bool {
        self.destinations.len() < MAX_DESTINATIONS || self.destinations.contains_key(destination)
    }

    fn chart(&self, destinations: Option<&[String]>, scale: Scale, now: Timestamp) -> Chart {
        let attempts_in = |step| {
            let of_hub = self.hub.at(scale, step)?;
            let Some(ids) = destinations else { return Some(of_hub) };
            let mut sum = Tally::default();
            for id in ids {
                let own = self.destinations.get(id).and_then(|series| series.at(scale, step));
                sum.add(&self.is_counted(id).then(|| own.unwrap_or_default())?);
            }
            Some(sum)
        };
        let point = |step| Point { time: scale.start_of(step).to_string(), attempts: attempts_in(step) };
        Chart { step_seconds: scale.step_seconds, points: scale.steps_until(now).map(point).collect() }
    }

    fn rates(&self, now: Timestamp) -> Rates {
        let steps = MINUTE.steps_until(now);
        let start = MINUTE.start_of(*steps.start()).max(self.listening_since.unwrap_or(now));
        let seconds = now.since(start).max(TICK).as_secs_f64();
        let rate = |series: &Series| {
            let mut sum = Tally::default();
            for tally in steps.clone().filter_map(|step| series.at(MINUTE, step)) {
                sum.add(&tally);
            }
            let failed = f64::from(sum.errors) + f64::from(sum.offline);
            let latency_millis = (sum.attempts() > 0).then(|| sum.total_micros as f64 / 1000.0 / sum.attempts() as f64);
            Rate { delivered: f64::from(sum.delivered) / seconds, failed: failed / seconds, latency_millis }
        };
        Rates {
            hub: rate(&self.hub),
            destinations: self.destinations.iter().map(|(id, series)| (id.clone(), rate(series))).collect(),
            complete: self.destinations.len() < MAX_DESTINATIONS
                && steps.into_iter().any(|step| self.hub.at(MINUTE, step).is_some()),
        }
    }
}

/// What this operator has heard of the dispatchers' attempts.
pub(crate) struct Charts {
    nats: Nats,
    book: Arc<Mutex<Book>>,
    _task: AbortOnDropHandle<()>,
}

impl Charts {
    pub(crate) fn listen(nats: &Nats) -> Self {
        let book = Arc::<Mutex<Book>>::default();
        let task = AbortOnDropHandle::new(tokio::spawn(receive(nats.clone(), book.clone())));
        Self { nats: nats.clone(), book, _task: task }
    }

    /// The chart of some destinations together, by their ids as written, or else of the whole hub.
    pub(crate) fn chart(&self, destinations: Option<&[String]>, span: ChartSpan) -> Chart {
        let scale = match span {
            ChartSpan::Hour => HOUR,
            ChartSpan::Day => DAY,
        };
        self.book.lock().chart(destinations, scale, self.nats.now())
    }

    pub(crate) fn rates(&self) -> Rates {
        self.book.lock().rates(self.nats.now())
    }
}

async fn receive(nats: Nats, book: Arc<Mutex<Book>>) {
    let mut listener = loop {
        match Listener::new(&nats).await {
            Ok(listener) => break listener,
            Err(_) => tokio::time::sleep(TICK).await,
        }
    };
    loop {
        if nats.is_connected() {
            book.lock().mark_listening(nats.now());
        }
        let Ok(heard) = tokio::time::timeout(TICK, listener.next()).await else { continue };
        let Some(tallies) = heard else { return };
        let mut book = book.lock();
        for (destination, attempts) in tallies {
            book.add(destination, &attempts, nats.now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Timestamp {
        Timestamp(0) + Duration::from_hours(240) + Duration::from_secs(seconds)
    }

    fn delivered(count: u32) -> Tally {
        Tally { delivered: count, ..Tally::lasting(Duration::from_millis(count.into())) }
    }

    /// The deliveries in the chart's last four steps.
    fn end_of(chart: &Chart) -> Vec<Option<u32>> {
        let last = &chart.points[chart.points.len() - 4..];
        last.iter().map(|point| point.attempts.map(|attempts| attempts.delivered)).collect()
    }

    #[test]
    fn a_quiet_step_is_zero_and_one_in_which_nobody_listened_is_unknown() {
        let mut book = Book::default();
        book.add("billing".into(), &delivered(2), at(0));
        book.add("billing".into(), &delivered(3), at(59));
        book.add("archive".into(), &delivered(10), at(60));
        book.mark_listening(at(180));

        assert_eq!(end_of(&book.chart(Some(&["billing".into()]), HOUR, at(180))), [Some(5), Some(0), None, Some(0)]);
        assert_eq!(end_of(&book.chart(Some(&["idle".into()]), HOUR, at(180))), [Some(0), Some(0), None, Some(0)]);
        assert_eq!(end_of(&book.chart(None, HOUR, at(180))), [Some(5), Some(10), None, Some(0)]);
        let day = book.chart(Some(&["billing".into()]), DAY, at(180));
        assert_eq!(end_of(&day), [None, None, None, Some(5)]);
        assert_eq!(day.points[95].attempts, Some(Tally { total_micros: 5000, slowest_micros: 3000, ..delivered(5) }));
    }

    #[test]
    fn a_rate_covers_the_last_minute_or_the_time_since_the_start() {
        let mut book = Book::default();
        book.mark_listening(at(0));
        book.add("billing".into(), &Tally { errors: 4, offline: 6, ..delivered(50) }, at(9));
        let expected = Rate { delivered: 5.0, failed: 1.0, latency_millis: Some(50.0 / 60.0) };
        assert_eq!(book.rates(at(10)).destinations["billing"], expected);
        assert_eq!(book.rates(at(70)).destinations["billing"], Rate::default());
    }

    #[test]
    fn memory_is_bounded_in_time_and_in_destinations() {
        let mut book = Book::default();
        for number in 0..=MAX_DESTINATIONS {
            book.add(number.to_string(), &delivered(1), at(0));
        }
        assert_eq!(book.destinations.len(), MAX_DESTINATIONS);
        assert_eq!(end_of(&book.chart(Some(&[MAX_DESTINATIONS.to_string()]), HOUR, at(0))), [None; 4]);
        assert!(!book.rates(at(0)).complete);

        for second in (0..2 * 24 * 3600).step_by(5) {
            book.add("0".into(), &delivered(1), at(second));
        }
        assert_eq!(book.destinations.len(), 1);
        assert_eq!(book.destinations["0"].0.each_ref().map(VecDeque::len), [12, 60, 96]);
    }
}
