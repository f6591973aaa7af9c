//! Charts of attempts, as inline SVG. The bars stretch to any width, and their labels are ordinary text beside them.

use maud::{Markup, html};
use waystation_api::{Chart, ChartSpan, Point, Tally};

use super::format::{count, in_utc, latency, number};
use super::link::Link;
use super::parts::switch;

const HEIGHT: f64 = 100.0;
/// A bar that is not zero is at least this high, so that one error among thousands still shows.
const LOWEST_BAR: f64 = 2.0;

/// What one chart draws of each step: a solid bar, in front of a pale one that is at least as high.
struct Measure {
    title: &'static str,
    class: &'static str,
    solid: fn(&Tally) -> f64,
    pale: fn(&Tally) -> f64,
    /// The solid and the pale bar in words, for the legend and for a step's tooltip.
    words: fn(&Tally) -> Vec<String>,
    axis: fn(f64) -> String,
}

fn mean_micros(tally: &Tally) -> f64 {
    tally.total_micros as f64 / tally.attempts().max(1) as f64
}

const MEASURES: [Measure; 3] = [
    Measure {
        title: "Deliveries",
        class: "deliveries",
        solid: |tally| tally.delivered.into(),
        pale: |_| 0.0,
        words: |tally| vec![format!("{} delivered", number(tally.delivered.into()))],
        axis: |top| number(top as u64),
    },
    Measure {
        title: "Errors",
        class: "errors",
        solid: |tally| tally.errors.into(),
        pale: |tally| f64::from(tally.errors) + f64::from(tally.offline),
        words: |tally| {
            vec![
                format!("{} rejected", number(tally.errors.into())),
                format!("{} offline", number(tally.offline.into())),
            ]
        },
        axis: |top| number(top as u64),
    },
    Measure {
        title: "Latency",
        class: "latency",
        solid: mean_micros,
        pale: |tally| tally.slowest_micros.into(),
        words: |tally| match tally.attempts() {
            0 => vec!["no attempts".into()],
            _ => vec![
                format!("{} mean", latency(mean_micros(tally))),
                format!("{} slowest", latency(tally.slowest_micros.into())),
            ],
        },
        axis: latency,
    },
];

/// The three charts, and the switch between their spans. `here` is the page's own address.
pub(crate) fn charts(chart: Option<&Chart>, span: ChartSpan, here: &Link) -> Markup {
    let here = here.at("charts");
    let spans = [
        ("Hour", here.with("span", ""), span == ChartSpan::Hour),
        ("Day", here.with("span", "day"), span == ChartSpan::Day),
    ];
    html! {
        section.card #charts {
            header { h2 { "Attempts" } (switch("Span of the charts", spans)) }
            @if let Some(chart) = chart {
                div.charts { @for measure in &MEASURES { (figure(chart, measure)) } }
                p.footnote {
                    "Each bar is " (count(chart.step_seconds / 60, "minute")) "."
                    @if chart.points.iter().any(|point| point.attempts.is_none()) {
                        " Nothing is known where the line is dashed: the operator was not running, or had no NATS."
                    }
                }
            } @else {
                p.empty { "This hub's operator has no charts. Upgrade it to see them." }
            }
        }
    }
}

/// The smallest of 1, 2 and 5 times a power of ten that is at least `value`.
fn round_up(value: f64) -> f64 {
    let power = 10_f64.powf(value.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power).find(|top| *top >= value).unwrap_or(10.0 * power)
}

fn figure(chart: &Chart, measure: &Measure) -> Markup {
    let mut total = Tally::default();
    let mut highest = 0.0_f64;
    for tally in chart.points.iter().filter_map(|point| point.attempts.as_ref()) {
        total.add(tally);
        highest = highest.max((measure.solid)(tally)).max((measure.pale)(tally));
    }
    let top = round_up(highest);
    let legend = (measure.words)(&total);
    let hours = chart.step_seconds * chart.points.len() as u64 / 3600;
    html! {
        figure.chart.(measure.class) {
            figcaption {
                h3 { (measure.title) }
                @for (words, class) in legend.iter().zip(["solid", "pale"]) { span.key.(class) { (words) } }
            }
            div.top { @if highest > 0.0 { ((measure.axis)(top)) } }
            svg viewBox={ "0 0 " (chart.points.len()) " " (HEIGHT) } preserveAspectRatio="none" role="img"
                aria-label={ (measure.title) " in the last " (count(hours, "hour")) ": " (legend.join(", ")) } {
                @for (place, point) in chart.points.iter().enumerate() { (step(place, point, measure, top)) }
            }
            div.axis { span { (hours) " h ago" } span { "now" } }
        }
    }
}

fn step(place: usize, point: &Point, measure: &Measure, top: f64) -> Markup {
    let words = point.attempts.as_ref().map_or("unknown".into(), |tally| (measure.words)(tally).join(", "));
    let bar = |class: &str, value: f64| {
        let height = (value / top * HEIGHT).max(LOWEST_BAR).round();
        html! {
            @if value > 0.0 { rect class=(class) x={ (place) ".1" } y=(HEIGHT - height) width="0.8" height=(height) {} }
        }
    };
    html! {
        g {
            title { (in_utc(&point.time, "%H:%M UTC")) ": " (words) }
            rect.step x=(place) y="0" width="1" height=(HEIGHT) {}
            @if let Some(tally) = &point.attempts {
                path.base d={ "M" (place) " " (HEIGHT) "h1" } {}
                (bar("pale", (measure.pale)(tally)))
                (bar("solid", (measure.solid)(tally)))
            } @else {
                path.base d={ "M" (place) " " (HEIGHT) "h0.4" } {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_axis_ends_at_a_round_number() {
        assert_eq!([0.0, 1.0, 3.0, 20.0, 501.0].map(round_up), [1.0, 1.0, 5.0, 20.0, 1000.0]);
    }

    #[test]
    fn a_step_that_is_unknown_is_not_drawn_as_zero() {
        let point = |attempts| Point { time: "2026-01-01T10:00:00Z".into(), attempts };
        let draw = |attempts| step(0, &point(attempts), &MEASURES[0], 1e6).0;
        assert!(draw(None).contains("10:00 UTC: unknown"));
        assert!(draw(Some(Tally::default())).contains("10:00 UTC: 0 delivered"));
        assert!(draw(Some(Tally { delivered: 1, ..Tally::default() })).contains(r#"y="98" width="0.8" height="2""#));
    }
}
