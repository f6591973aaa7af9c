//! The `<settings>` and `<destinations>` sections.

use waystation_crds::config::{DestinationConfig, Settings, http_url};
use waystation_crds::resource::{Destination, DestinationSpec, Span};
use waystation_crds::{DestinationId, timespan};

use super::importer::Importer;
use super::tree::Element;

/// A name may have 63 characters, and some are kept for a number that tells namesakes apart.
const MAX_SLUG_BYTES: usize = 56;

/// Whether an element is one of the two sections, or has one somewhere inside it.
pub(super) fn holds_sections(element: &Element) -> bool {
    matches!(element.name.as_str(), "settings" | "destinations") || element.children.iter().any(holds_sections)
}

impl Importer {
    /// Reads the sections in `element`, at whatever depth they are.
    pub(super) fn sections(&mut self, element: &Element) {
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
        let name = element.name.as_str();
        let text = element.text.trim();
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
        for child in &element.children {
            self.unknown(child, element);
        }
    }

    fn destination(&mut self, element: &Element) {
        self.expect_only(element, &["id", "url", "durable"]);
        let problems_before = self.problems.len();
        let id = self
            .required(element, "id")
            .and_then(|id| self.checked(element, "id", DestinationId::new(id).map_err(|cause| cause.to_string())));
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
        let slug = id.slug(MAX_SLUG_BYTES);
        let mut name = slug.clone();
        let mut number = 1;
        while !self.names.insert(name.clone()) {
            number += 1;
            name = format!("{slug}-{number}");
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
