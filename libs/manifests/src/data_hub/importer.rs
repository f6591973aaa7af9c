//! What an import has found so far, and the checks that every element shares.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use waystation_crds::resource::{Destination, SettingsSpec};

use super::tree::{Element, Problem};

/// An import in progress. It goes on after a problem, so that all of them are reported at once.
#[derive(Default)]
pub(super) struct Importer {
    pub settings: SettingsSpec,
    /// The names of the settings that have been read.
    pub settings_seen: HashSet<String>,
    pub destinations: Vec<Destination>,
    /// The line on which each id was first used, by its folded form.
    pub ids: HashMap<String, usize>,
    /// The resource names that are taken.
    pub names: HashSet<String>,
    pub problems: Vec<Problem>,
}

impl Importer {
    pub(super) fn report(&mut self, element: &Element, cause: impl Display) {
        self.problems.push(Problem { line: element.line, cause: cause.to_string() });
    }

    pub(super) fn unknown(&mut self, element: &Element, parent: &Element) {
        self.report(element, format_args!("unknown element <{}> in <{}>", element.name, parent.name));
    }

    /// Reports text, and any attribute but the `known` ones.
    pub(super) fn expect_only(&mut self, element: &Element, known: &[&str]) {
        self.expect_attributes(element, known);
        if !element.text.trim().is_empty() {
            self.report(element, format_args!("<{}> cannot hold text", element.name));
        }
    }

    pub(super) fn expect_attributes(&mut self, element: &Element, known: &[&str]) {
        for (name, _) in element.attributes.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            self.report(element, format_args!("unknown attribute {name} on <{}>", element.name));
        }
    }

    /// Keeps a value, or reports why there is none.
    pub(super) fn checked<T>(&mut self, element: &Element, what: &str, value: Result<T, String>) -> Option<T> {
        value.map_err(|cause| self.report(element, format_args!("{what}: {cause}"))).ok()
    }

    pub(super) fn required<'a>(&mut self, element: &'a Element, attribute: &str) -> Option<&'a str> {
        let value = element.attribute(attribute).filter(|value| !value.trim().is_empty());
        if value.is_none() {
            self.report(element, format_args!("<{}> needs the attribute {attribute}", element.name));
        }
        value
    }
}
