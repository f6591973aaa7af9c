//! The validated `history` of the settings, and the filter of a search.

use std::time::Duration;

use waystation_routing::Source;

use super::source;
use super::values::{ANY_SPAN, bytes, check_name, span};
use crate::Invalid;
use crate::invalid::require;
use crate::resource::HistorySpec;
use crate::size::{GI, KI};

const MAX_FIELDS: usize = 8;

/// What is remembered of each message.
#[derive(Clone, Debug, PartialEq)]
pub struct HistorySettings {
    /// How long entries are kept. Zero turns history off.
    pub retention: Duration,
    /// The disk that history reserves, if the user has chosen that.
    pub size: Option<u64>,
    /// The disk that it has been given, if that is known. It comes from the operator, and not from the spec.
    pub size_in_force: Option<u64>,
    /// Whether headers and bodies are kept. It is false while history is off.
    pub bodies: bool,
    /// The names and sources of the values that are kept for searching. There are none while history is off.
    pub fields: Vec<(String, Source)>,
}

impl Default for HistorySettings {
    fn default() -> Self {
        Self {
            retention: Duration::from_hours(7 * 24),
            size: None,
            size_in_force: None,
            bodies: false,
            fields: Vec::new(),
        }
    }
}

impl HistorySettings {
    /// The most that history reserves if the user has chosen no size.
    pub const DEFAULT_SIZE: u64 = 2 * GI;
    /// The least that history can work with.
    pub const MIN_SIZE: u64 = 128 * KI;

    /// Whether anything is recorded.
    pub fn is_on(&self) -> bool {
        !self.retention.is_zero()
    }

    /// The largest body that history has room for, if that limits what ingest may accept.
    pub fn largest_body(&self) -> Option<u64> {
        self.size.into_iter().chain(self.size_in_force).min().filter(|_| self.bodies).map(|size| size / 4)
    }

    pub(super) fn compile(spec: &HistorySpec) -> Result<Self, Invalid> {
        let retention = span("retention", &spec.retention, Self::default().retention, ANY_SPAN)?;
        let size = bytes("size", &spec.size, Self::DEFAULT_SIZE, Self::MIN_SIZE..=u64::MAX)?;
        let count = spec.fields.len();
        require(count <= MAX_FIELDS, "fields", format_args!("has {count} entries, and may have {MAX_FIELDS}"))?;
        let mut fields = Vec::new();
        for (name, given) in &spec.fields {
            let field = format!("fields[{name:?}]");
            check_name(&field, name)?;
            fields.push((name.clone(), source::source(given).map_err(|invalid| invalid.under(&field))?));
        }
        let is_on = !retention.is_zero();
        Ok(Self {
            retention,
            size: spec.size.is_some().then_some(size),
            size_in_force: None,
            bodies: is_on && spec.bodies == Some(true),
            fields: if is_on { fields } else { Vec::new() },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;

    fn compile(yaml: &str) -> Result<Settings, Invalid> {
        Settings::compile(&serde_yaml::from_str(yaml).unwrap())
    }

    #[test]
    fn history_is_on_by_default_and_keeps_no_bodies() {
        let unset = compile("{}").unwrap();
        assert!(unset.history.is_on() && !unset.history.bodies);
    }

    #[test]
    fn nothing_is_kept_while_history_is_off() {
        let history = compile("history: {retention: 0, bodies: true, fields: {a: {json: /a}}}").unwrap().history;
        assert!(!history.is_on() && !history.bodies && history.fields.is_empty());
    }

    #[test]
    fn an_error_names_its_field() {
        for (yaml, field) in [
            ("history: {retention: soon}", "spec.history.retention"),
            ("history: {size: 1Ki}", "spec.history.size"),
            ("history: {fields: {'a=b': {json: /a}}}", r#"spec.history.fields["a=b"]"#),
            ("history: {fields: {a: {json: a}}}", r#"spec.history.fields["a"].json"#),
        ] {
            assert_eq!(compile(yaml).unwrap_err().field, field);
        }
    }
}
