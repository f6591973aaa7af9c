//! A gauge whose series are all replaced at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use prometheus::core::{Collector, Desc};
use prometheus::proto::{Gauge, LabelPair, Metric, MetricFamily, MetricType};

use crate::metrics::register;

/// The values of a series' two labels, and its own value.
pub type Row = ([String; 2], u64);

/// A gauge with two labels, whose series are all replaced at once. Each takes a fifth of what a settable one does.
#[derive(Clone)]
pub struct GaugeTable {
    description: Desc,
    rows: Arc<Mutex<Vec<Row>>>,
}

impl GaugeTable {
    /// Defines the gauge `waystation_<name>`.
    pub fn new(name: &str, help: &str, labels: [&str; 2]) -> Self {
        let description =
            Desc::new(format!("waystation_{name}"), help.into(), labels.map(String::from).into(), HashMap::new());
        register(description.map(|description| Self { description, rows: Arc::default() }))
    }

    /// Shows these series, and no others. Of several with the same labels, one is shown.
    pub fn show(&self, rows: impl IntoIterator<Item = Row>) {
        let mut rows = Vec::from_iter(rows);
        rows.sort_unstable();
        rows.dedup_by(|one, other| one.0 == other.0);
        *self.rows.lock().unwrap_or_else(PoisonError::into_inner) = rows;
    }

    fn metric(&self, (labels, value): &Row) -> Metric {
        let pair = |(name, value): (&String, &String)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.clone());
            pair.set_value(value.clone());
            pair
        };
        let mut gauge = Gauge::default();
        gauge.set_value(*value as f64);
        let mut metric = Metric::from_gauge(gauge);
        metric.set_label(self.description.variable_labels.iter().zip(labels).map(pair).collect());
        metric
    }
}

impl Collector for GaugeTable {
    fn desc(&self) -> Vec<&Desc> {
        vec![&self.description]
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let rows = self.rows.lock().unwrap_or_else(PoisonError::into_inner);
        let mut family = MetricFamily::default();
        family.set_name(self.description.fq_name.clone());
        family.set_help(self.description.help.clone());
        family.set_field_type(MetricType::GAUGE);
        family.set_metric(rows.iter().map(|row| self.metric(row)).collect());
        vec![family]
    }
}

#[cfg(test)]
mod tests {
    use prometheus::TextEncoder;

    use super::*;

    #[test]
    fn a_scrape_has_each_of_the_last_series_once() {
        let table = GaugeTable::new("table_test", "A test.", ["destination", "queue"]);
        let row = |destination: &str, value| ([destination.into(), "retry".into()], value);
        table.show([row("gone", 1)]);

        table.show([row("b\"", 2), row("a", 3), row("b\"", 2)]);

        let expected = r#"# HELP waystation_table_test A test.
# TYPE waystation_table_test gauge
waystation_table_test{destination="a",queue="retry"} 3
waystation_table_test{destination="b\"",queue="retry"} 2
"#;
        assert_eq!(TextEncoder::new().encode_to_string(&table.collect()).unwrap(), expected);
    }
}
