//! Turns a PreEmptive Analytics Data Hub `Dispatch.config` into resources.

mod criteria;
mod tree;

use std::collections::{HashMap, HashSet};
use std::fmt::Display;

use crate::config::{DestinationConfig, Settings, http_url};
use crate::resource::{Destination, DestinationSpec, DispatchSettings, SETTINGS_NAME, SettingsSpec, Span};
use crate::{DestinationId, timespan};
use tree::Element;

/// A broken rule.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct Problem {
    pub line: usize,
    pub cause: String,
}

pub struct Import {
    pub settings: DispatchSettings,
    pub destinations: Vec<Destination>,
}

/// Converts a file, or lists all that is wrong with it. Nothing in the file is passed over in silence.
pub fn import(bytes: &[u8]) -> Result<Import, Vec<Problem>> {
    let root = tree::parse(bytes).map_err(|problem| vec![problem])?;
    let mut importer = Importer::default();
    if !holds_sections(&root) {
        importer.report(&root, "the file has neither <settings> nor <destinations>");
    }
    importer.sections(&root);
    importer.problems.sort_by_key(|problem| problem.line);
    match importer.problems.is_empty() {
        true => Ok(Import {
            settings: DispatchSettings::new(SETTINGS_NAME, importer.settings),
            destinations: importer.destinations,
        }),
        false => Err(importer.problems),
    }
}

fn holds_sections(element: &Element) -> bool {
    matches!(element.name.as_str(), "settings" | "destinations") || element.children.iter().any(holds_sections)
}

#[derive(Default)]
struct Importer {
    settings: SettingsSpec,
    settings_seen: HashSet<String>,
    destinations: Vec<Destination>,
    /// The line of each folded id.
    ids: HashMap<String, usize>,
    names: HashSet<String>,
    problems: Vec<Problem>,
}

impl Importer {
    fn report(&mut self, element: &Element, cause: impl Display) {
        self.problems.push(Problem { line: element.line, cause: cause.to_string() });
    }

    fn unknown(&mut self, element: &Element, parent: &Element) {
        self.report(element, format_args!("unknown element <{}> in <{}>", element.name, parent.name));
    }

    /// Reports text, and any attribute but the `known` ones.
    fn expect_only(&mut self, element: &Element, known: &[&str]) {
        self.expect_attributes(element, known);
        if !element.text.trim().is_empty() {
            self.report(element, format_args!("<{}> cannot hold text", element.name));
        }
    }

    fn expect_attributes(&mut self, element: &Element, known: &[&str]) {
        for (name, _) in element.attributes.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            self.report(element, format_args!("unknown attribute {name} on <{}>", element.name));
        }
    }

    /// Keeps a value, or reports why there is none.
    fn checked<T>(&mut self, element: &Element, what: &str, value: Result<T, String>) -> Option<T> {
        value.map_err(|cause| self.report(element, format_args!("{what}: {cause}"))).ok()
    }

    fn required<'a>(&mut self, element: &'a Element, attribute: &str) -> Option<&'a str> {
        let value = element.attribute(attribute).filter(|value| !value.trim().is_empty());
        if value.is_none() {
            self.report(element, format_args!("<{}> needs the attribute {attribute}", element.name));
        }
        value
    }

    fn sections(&mut self, element: &Element) {
        let is_section = matches!(element.name.as_str(), "settings" | "destinations");
        if is_section {
            self.expect_only(element, &[]);
        }
        for child in &element.children {
            match (element.name.as_str(), child.name.as_str()) {
                ("destinations", "destination") => self.destination(child),
                _ if holds_sections(child) => self.sections(child),
                ("settings", _) => self.setting(child, element),
                _ => self.unknown(child, element),
            }
        }
    }

    fn setting(&mut self, element: &Element, parent: &Element) {
        let (name, text) = (element.name.as_str(), element.text.trim());
        let span = timespan::parse(text).map(|span| Span::from(timespan::format(span).as_str()));
        let count =
            text.parse().ok().filter(|&n| n >= 0).ok_or_else(|| format!("{text:?} is not a whole number from 0"));
        match name {
            "offlineRetry" => self.settings.offline_retry = self.checked(element, name, span),
            "errorRetry" => self.settings.error_retry = self.checked(element, name, span),
            "errorGiveup" => self.settings.error_giveup = self.checked(element, name, span),
            "loopLimit" => self.settings.loop_limit = self.checked(element, name, count),
            "discardEmptyMessages" => self.settings.discard_empty_messages = self.checked(element, name, boolean(text)),
            "dispatchFromEndpoint" => self.settings.dispatch_from_endpoint = self.checked(element, name, boolean(text)),
            _ => return self.unknown(element, parent),
        }
        if !self.settings_seen.insert(name.into()) {
            self.report(element, format_args!("<{name}> is given twice"));
        }
        self.expect_attributes(element, &[]);
        element.children.iter().for_each(|child| self.unknown(child, element));
    }

    fn destination(&mut self, element: &Element) {
        self.expect_only(element, &["id", "url", "durable"]);
        let problems_before = self.problems.len();
        let id = self.required(element, "id").and_then(|id| self.checked(element, "id", DestinationId::new(id)));
        let url = self.required(element, "url").map(str::trim);
        let mut spec = DestinationSpec {
            id: id.as_ref().map(DestinationId::to_string),
            url: url.and_then(|url| self.checked(element, "url", http_url(url).map(|_| url.into()))),
            durable: element.attribute("durable").and_then(|text| self.checked(element, "durable", boolean(text))),
            ..DestinationSpec::default()
        };
        for child in &element.children {
            let list = match child.name.as_str() {
                "include" => &mut spec.include,
                "exclude" => &mut spec.exclude,
                _ => {
                    self.unknown(child, element);
                    continue;
                }
            };
            if list.replace(self.criteria(child)).is_some() {
                self.report(child, format_args!("<{}> is given twice", child.name));
            }
        }
        let Some(id) = id else { return };
        if let Some(first) = self.ids.insert(id.folded().into(), element.line) {
            self.report(
                element,
                format_args!("id: {:?} is already used on line {first}, and case does not count", id.as_str()),
            );
        }
        let name = self.unused_name(&id);
        if self.problems.len() == problems_before
            && let Err(invalid) = DestinationConfig::compile("default", &name, &spec, &Settings::default())
        {
            self.report(element, invalid);
        }
        self.destinations.push(Destination::new(&name, spec));
    }

    fn unused_name(&mut self, id: &DestinationId) -> String {
        let slug = id.slug(56);
        let (mut name, mut n) = (slug.clone(), 1);
        while !self.names.insert(name.clone()) {
            n += 1;
            name = format!("{slug}-{n}");
        }
        name
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "1" => Ok(true),
        "false" | "0" => Ok(false),
        _ => Err(format!("{text:?} is neither true nor false")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_broken_rule_is_reported_with_its_line() {
        let config = "<c>\r\n<settings><errorRetry>soon</errorRetry>\r\n<color/></settings>\r\n<destinations>\r\n\
            <destination id='a' url='ftp://h'/>\r\n<destination id='A' url='http://h' retries='2'>\r\n\
            <include/>\r\n<exclude><all/>\r\n<application id='x'/></exclude></destination></destinations></c>";
        let problems = import(config.as_bytes()).err().unwrap();
        let expected = [
            (2, "not a time span"),
            (3, "unknown element <color>"),
            (5, "http://"),
            (6, "unknown attribute retries"),
            (6, "already used on line 5"),
            (7, "cannot be empty"),
            (8, "cannot have siblings"),
            (9, "must be a child of <company>"),
        ];
        assert_eq!(problems.len(), expected.len(), "{problems:#?}");
        for (problem, (line, cause)) in problems.iter().zip(expected) {
            assert!(problem.line == line && problem.cause.contains(cause), "{problem}");
        }
    }

    #[test]
    fn ids_stay_as_written_and_names_are_distinct() {
        let list = ["A b", "a.B", "a-b-2", "請求", "配送"].map(|id| format!("<destination id='{id}' url='http://h'/>"));
        let imported = import(format!("<destinations>{}</destinations>", list.concat()).as_bytes()).ok().unwrap();
        let names: Vec<_> = imported.destinations.iter().map(|d| d.metadata.name.clone().unwrap()).collect();
        assert_eq!(names, ["a-b", "a-b-2", "a-b-2-2", "destination", "destination-2"]);
        assert_eq!(imported.destinations[3].spec.id.as_deref(), Some("請求"));
    }
}
