//! Scraped Prometheus metrics.

use std::collections::BTreeMap;

/// One scrape, or several joined. Names may be given without `waystation_`.
#[derive(Debug, Default)]
pub struct Metrics {
    /// The scraped text.
    pub text: String,
    samples: Vec<Sample>,
}

#[derive(Debug)]
struct Sample {
    name: String,
    labels: BTreeMap<String, String>,
    value: f64,
}

impl Metrics {
    /// Parses Prometheus's text format, and panics on a line that is not a sample.
    pub fn parse(text: String) -> Self {
        let samples = text
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .map(|line| Sample::parse(line).unwrap_or_else(|| panic!("not a Prometheus sample: {line}")))
            .collect();
        Self { text, samples }
    }

    /// The sum of the series that have this name and at least these labels, if there is any.
    pub fn get(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        self.samples
            .iter()
            .filter(|sample| sample.name == name || sample.name.strip_prefix("waystation_") == Some(name))
            .filter(|sample| labels.iter().all(|(label, value)| sample.labels.get(*label).is_some_and(|v| v == value)))
            .map(|sample| sample.value)
            .reduce(|sum, value| sum + value)
    }

    /// [`Self::get`] as a whole number, and 0 where there is no series.
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.get(name, labels).unwrap_or_default() as u64
    }

    /// The distinct values that a label has, on any metric.
    pub fn label_values(&self, label: &str) -> std::collections::BTreeSet<String> {
        self.samples.iter().filter_map(|sample| sample.labels.get(label).cloned()).collect()
    }

    /// The number of series.
    pub fn series(&self) -> usize {
        self.samples.len()
    }
}

impl Sample {
    fn parse(line: &str) -> Option<Self> {
        let (series, value) = line.rsplit_once(' ')?;
        let (name, mut rest) = series.split_once('{').unwrap_or((series, "}"));
        let mut labels = BTreeMap::new();
        while rest != "}" {
            let (label, quoted) = rest.trim_start_matches(',').split_once("=\"")?;
            let mut characters = quoted.chars();
            let mut text = String::new();
            loop {
                match characters.next()? {
                    '"' => break,
                    '\\' => text.push(characters.next().map(|escaped| if escaped == 'n' { '\n' } else { escaped })?),
                    plain => text.push(plain),
                }
            }
            labels.insert(label.to_owned(), text);
            rest = characters.as_str();
        }
        Some(Self { name: name.to_owned(), labels, value: value.parse().ok()? })
    }
}
