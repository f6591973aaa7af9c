//! The values that rules read from a message, each worked out on first need.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::sync::Arc;

use http::HeaderMap;

use super::document::Members;
use super::expression::Scope;
use super::source::Path;
use super::{Source, body, canonical, json, xml};
use crate::config::{DestinationConfig, Settings};
use crate::resource::BuiltInField;

/// A message, as filters see it.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub headers: &'a HeaderMap,
    /// The path and query that it was posted to.
    pub target: &'a str,
    /// Empty when ingest is open to all.
    pub sender: &'a str,
    pub body: &'a [u8],
}

/// Everything that one config may ask of a body, so that a single pass can find it all.
#[derive(Default)]
pub(super) struct Plan {
    company: Vec<Source>,
    application: Vec<Source>,
    idempotency_key: Vec<Source>,
    json: Vec<Path>,
    xml: Vec<Path>,
    forms: Vec<(String, Vec<Path>)>,
    /// What expressions read of `body`.
    pub members: Members,
    pub reads_body: bool,
}

impl Plan {
    pub(super) fn new(settings: &Settings, destinations: &[Arc<DestinationConfig>]) -> Self {
        let Settings { company, application, idempotency_key, .. } = settings.clone();
        let keys = destinations.iter().flat_map(|destination| &destination.ordering).flat_map(|ordering| &ordering.key);
        let mut plan = Self::default();
        let mut reads_ids = destinations.iter().any(|destination| destination.filter.reads_ids());
        for source in keys.chain(&idempotency_key) {
            reads_ids |= matches!(source, Source::Field(_));
            plan.add(source);
        }
        let expressions = destinations.iter().flat_map(|destination| destination.filter.expressions());
        expressions.for_each(|expression| plan.members.add(&expression.members));
        let reads_body = plan.reads_body || reads_ids || !plan.members.is_empty();
        company.iter().chain(&application).for_each(|source| plan.add(source));
        Self { company, application, idempotency_key, reads_body, ..plan }
    }

    fn add(&mut self, source: &Source) {
        let (paths, path) = match source {
            Source::Json(pointer) => (&mut self.json, Some(pointer)),
            Source::Xml(path) => (&mut self.xml, Some(path)),
            Source::Form(name, pointer) => {
                let at = self.forms.iter().position(|(known, _)| known == name).unwrap_or(self.forms.len());
                if at == self.forms.len() {
                    self.forms.push((name.clone(), Vec::new()));
                }
                (&mut self.forms[at].1, pointer.as_ref())
            }
            Source::Header(_) | Source::Query(_) | Source::Field(_) => return,
        };
        if let Some(path) = path.filter(|path| !paths.contains(path)) {
            paths.push(path.clone());
        }
        self.reads_body = true;
    }
}

type Found = Vec<Option<String>>;

pub struct Fields<'a> {
    pub(super) request: Request<'a>,
    pub(super) plan: &'a Plan,
    text: OnceCell<Option<Cow<'a, str>>>,
    json: OnceCell<Found>,
    xml: OnceCell<Found>,
    /// For each of the plan's form fields: its text, and the values in it.
    forms: OnceCell<Vec<Option<(String, Found)>>>,
    company: OnceCell<Option<String>>,
    application: OnceCell<Option<String>>,
    pub(super) scope: Scope,
}

impl<'a> Fields<'a> {
    pub(super) fn new(request: Request<'a>, plan: &'a Plan) -> Self {
        Self {
            request,
            plan,
            text: OnceCell::new(),
            json: OnceCell::new(),
            xml: OnceCell::new(),
            forms: OnceCell::new(),
            company: OnceCell::new(),
            application: OnceCell::new(),
            scope: Scope::default(),
        }
    }

    pub fn company(&self) -> Option<&str> {
        self.company.get_or_init(|| self.first(&self.plan.company).map(|id| canonical(&id))).as_deref()
    }

    pub fn application(&self) -> Option<&str> {
        self.application.get_or_init(|| self.first(&self.plan.application).map(|id| canonical(&id))).as_deref()
    }

    pub fn idempotency_key(&self) -> Option<Cow<'_, str>> {
        self.first(&self.plan.idempotency_key)
    }

    fn first(&self, sources: &[Source]) -> Option<Cow<'_, str>> {
        sources.iter().find_map(|source| self.value(source))
    }

    /// An empty value is no value.
    pub(super) fn value(&self, source: &Source) -> Option<Cow<'_, str>> {
        let Plan { json: pointers, xml: paths, forms, .. } = self.plan;
        let value = match source {
            Source::Header(name) => header_text(self.request.headers.get(name)?.as_bytes()),
            Source::Query(name) => self.query().find(|(key, _)| key == name)?.1,
            Source::Json(at) => pick(self.json.get_or_init(|| json::extract(self.text(), pointers)), pointers, at)?,
            Source::Xml(at) => pick(self.xml.get_or_init(|| xml::extract(self.text(), paths)), paths, at)?,
            Source::Form(name, pointer) => {
                let position = forms.iter().position(|(known, _)| known == name)?;
                let (text, found) = self.forms.get_or_init(|| self.read_form())[position].as_ref()?;
                match pointer {
                    Some(pointer) => pick(found, &forms[position].1, pointer)?,
                    None => text.into(),
                }
            }
            Source::Field(BuiltInField::Company) => self.company()?.into(),
            Source::Field(BuiltInField::Application) => self.application()?.into(),
        };
        (!value.is_empty()).then_some(value)
    }

    pub(super) fn path(&self) -> &str {
        self.request.target.split_once('?').map_or(self.request.target, |(path, _)| path)
    }

    pub(super) fn query(&self) -> form_urlencoded::Parse<'a> {
        form_urlencoded::parse(self.request.target.split_once('?').unwrap_or_default().1.as_bytes())
    }

    pub(super) fn text(&self) -> &str {
        self.text.get_or_init(|| body::text(&self.request)).as_deref().unwrap_or_default()
    }

    fn read_form(&self) -> Vec<Option<(String, Found)>> {
        let mut fields = vec![None; self.plan.forms.len()];
        for (key, value) in form_urlencoded::parse(self.text().trim().as_bytes()) {
            if let Some(at) = self.plan.forms.iter().position(|(name, _)| *name == key) {
                fields[at].get_or_insert_with(|| {
                    let found = json::extract(value.trim_start_matches('\u{feff}'), &self.plan.forms[at].1);
                    (value.into_owned(), found)
                });
            }
        }
        fields
    }

    #[cfg(test)]
    pub(super) fn has_read_body(&self) -> bool {
        self.text.get().is_some()
    }
}

fn pick<'a>(found: &'a Found, paths: &[Path], path: &Path) -> Option<Cow<'a, str>> {
    found[paths.iter().position(|known| known == path)?].as_deref().map(Cow::from)
}

/// UTF-8, or else Latin-1. Replacing bad bytes would make two different idempotency keys equal.
pub(super) fn header_text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(|&byte| char::from(byte)).collect(), Cow::from)
}
