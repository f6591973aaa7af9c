//! The values that field sources read from a message, each worked out on first need.
//!
//! Ordering keys and message ids are made from these values and stored, and pods of different versions must agree on
//! them. A value that a source has read correctly must therefore never change.

use std::borrow::Cow;
use std::cell::OnceCell;

use crate::body::document::Members;
use crate::body::form::Field;
use crate::body::{self, Body, Unreadable, json, xml};
use crate::expression::{MessageView, Purpose, Values};
use crate::failure::EvaluationError;
use crate::field_path::Path;
use crate::guid::canonical_id;
use crate::plan::Plan;
use crate::request::{HIDDEN, IsSecret, Request, header_text};
use crate::source::Source;

/// The value at each of a list of pointers, in the same order.
type FoundInJson = Result<Vec<Option<Result<String, Unreadable>>>, Unreadable>;

/// A value, or nothing if the message lacks it. An error means that the message may have it, and it cannot be read.
type Reading<'a, E> = Result<Option<Cow<'a, str>>, E>;

/// A form field's text, and the values at the plan's pointers in it.
struct FormValue {
    text: String,
    found: FoundInJson,
}

/// A view of a request that parses the body on first need, and only once.
pub struct Fields<'a> {
    pub(crate) request: Request<'a>,
    pub(crate) plan: &'a Plan,
    /// The variables that the expressions of sources have read.
    source_values: OnceCell<Box<Values>>,
    body: OnceCell<Body<'a>>,
    json: OnceCell<FoundInJson>,
    xml: OnceCell<Result<Vec<Option<String>>, Unreadable>>,
    /// One entry for each of the plan's form fields.
    form: OnceCell<Vec<Option<Result<FormValue, Unreadable>>>>,
    company: OnceCell<Result<Option<String>, EvaluationError>>,
    application: OnceCell<Result<Option<String>, EvaluationError>>,
}

impl<'a> Fields<'a> {
    pub(crate) fn new(request: Request<'a>, plan: &'a Plan) -> Self {
        Self {
            request,
            plan,
            source_values: OnceCell::new(),
            body: OnceCell::new(),
            json: OnceCell::new(),
            xml: OnceCell::new(),
            form: OnceCell::new(),
            company: OnceCell::new(),
            application: OnceCell::new(),
        }
    }

    /// The message's company id, in the form in which ids are compared.
    pub fn company(&self) -> Result<Option<&str>, &EvaluationError> {
        self.company.get_or_init(|| self.id(&self.plan.sources.company)).as_ref().map(Option::as_deref)
    }

    /// The message's application id, in the form in which ids are compared.
    pub fn application(&self) -> Result<Option<&str>, &EvaluationError> {
        self.application.get_or_init(|| self.id(&self.plan.sources.application)).as_ref().map(Option::as_deref)
    }

    /// The key by which repeats of this message are recognised.
    pub fn idempotency_key(&self) -> Result<Option<Cow<'_, str>>, EvaluationError> {
        self.first_value(self.plan.sources.idempotency_key_of(self.request.sender))
    }

    /// The value of each source that history keeps, in order.
    pub fn kept(&self) -> impl Iterator<Item = Option<Cow<'_, str>>> {
        self.plan.sources.kept.iter().map(|source| self.value(source).unwrap_or_default())
    }

    /// Whether anything has needed the body so far.
    pub fn has_read_body(&self) -> bool {
        self.body.get().is_some()
    }

    /// Whether the expressions of sources have together asked for more of `body` than may be built.
    pub(crate) fn sources_have_overflowed(&self) -> bool {
        self.source_values.get().is_some_and(|values| values.has_overflowed())
    }

    pub(crate) fn body(&self) -> &Body<'a> {
        self.body.get_or_init(|| Body::read(&self.request))
    }

    fn id(&self, sources: &[Source]) -> Result<Option<String>, EvaluationError> {
        Ok(self.first_value(sources)?.map(|id| canonical_id(&id)))
    }

    /// A source that fails matters only if no other has a value.
    fn first_value(&self, sources: &[Source]) -> Reading<'_, EvaluationError> {
        let mut first_failure = None;
        for source in sources {
            match self.value(source) {
                Ok(None) => {}
                Ok(value) => return Ok(value),
                Err(failure) => first_failure = first_failure.or(Some(failure)),
            }
        }
        first_failure.map_or(Ok(None), Err)
    }

    /// The value of a source that the plan knows. An empty value counts as none.
    pub(crate) fn value(&self, source: &Source) -> Reading<'_, EvaluationError> {
        self.masked_value(source, None)
    }

    /// The same, for a reader to whom each secret header has the value `hidden`.
    pub(crate) fn masked_value(&self, source: &Source, is_secret: Option<&IsSecret>) -> Reading<'_, EvaluationError> {
        let value = match source {
            Source::Header(name) if is_secret.is_some_and(|is_secret| is_secret(name)) => {
                self.request.headers.get(name).map(|_| HIDDEN.into())
            }
            Source::Header(name) => self.request.headers.get(name).map(|value| header_text(value.as_bytes())),
            Source::Query(name) => {
                self.request.query().find(|field| field.name == *name).map(|field| field.value).transpose()?
            }
            Source::Json(pointer) => self.checked(self.in_json(pointer))?,
            Source::Xml(path) => self.checked(self.in_xml(path))?,
            Source::Form { field, pointer } => self.checked(self.in_form(field, pointer.as_ref()))?,
            Source::Cel(expression) => {
                expression.text_of(self, self.source_values.get_or_init(Box::default), is_secret)?.map(Cow::Owned)
            }
            Source::Company => self.company().map_err(EvaluationError::clone)?.map(Cow::Borrowed),
            Source::Application => self.application().map_err(EvaluationError::clone)?.map(Cow::Borrowed),
        };
        Ok(value.filter(|value| !value.is_empty()))
    }

    /// A value that was found whole stands, whatever is wrong with the rest of the body. That none was found counts
    /// only if the body could be read.
    fn checked<'v>(&self, found: Reading<'v, Unreadable>) -> Reading<'v, Unreadable> {
        let body = self.body();
        if let Ok(Some(value)) = found {
            return body.intact(value).map(Some);
        }
        body.check()?;
        match found {
            Err(refusal) if body.is_at_fault(refusal) => Err(refusal),
            _ => Ok(None),
        }
    }

    fn in_json(&self, pointer: &Path) -> Reading<'_, Unreadable> {
        let pointers = &self.plan.json_pointers;
        value_at(pointer, pointers, self.json.get_or_init(|| json::extract(self.body().text(), pointers)))
    }

    fn in_xml(&self, path: &Path) -> Reading<'_, Unreadable> {
        let paths = &self.plan.xml_paths;
        let found = self.xml.get_or_init(|| xml::extract(self.body().text(), paths));
        let found = found.as_ref().map_err(|refusal| *refusal)?;
        Ok(paths.iter().position(|known| known == path).and_then(|position| found[position].as_deref()).map(Cow::from))
    }

    fn in_form(&self, field: &str, pointer: Option<&Path>) -> Reading<'_, Unreadable> {
        let Some(position) = self.plan.form_position(field) else { return Ok(None) };
        match (&self.form.get_or_init(|| self.read_form())[position], pointer) {
            (None, _) => Ok(None),
            (Some(Err(unreadable)), _) => Err(*unreadable),
            (Some(Ok(value)), Some(pointer)) => {
                value_at(pointer, &self.plan.form_fields[position].pointers, &value.found)
            }
            (Some(Ok(value)), None) => Ok(Some(value.text.as_str().into())),
        }
    }

    /// Finds the first value of each of the plan's form fields.
    fn read_form(&self) -> Vec<Option<Result<FormValue, Unreadable>>> {
        let mut values = Vec::from_iter(self.plan.form_fields.iter().map(|_| None));
        for Field { name, value } in self.body().form_fields() {
            if let Some(position) = self.plan.form_position(&name)
                && values[position].is_none()
            {
                let pointers = &self.plan.form_fields[position].pointers;
                values[position] = Some(value.map(|text| {
                    let found = json::extract(body::without_byte_order_mark(&text), pointers);
                    FormValue { text: text.into_owned(), found }
                }));
            }
        }
        values
    }
}

impl<'a> MessageView<'a> for Fields<'a> {
    fn request(&self) -> &Request<'a> {
        &self.request
    }

    fn body(&self) -> &Body<'a> {
        Fields::body(self)
    }

    fn members(&self, purpose: Purpose) -> &Members {
        match purpose {
            Purpose::Source => &self.plan.source_members,
            _ => &self.plan.members,
        }
    }

    fn company(&self) -> Result<Option<&str>, &EvaluationError> {
        Fields::company(self)
    }

    fn application(&self) -> Result<Option<&str>, &EvaluationError> {
        Fields::application(self)
    }
}

/// Looks `pointer` up in the values that were `found` at `pointers`.
fn value_at<'a>(pointer: &Path, pointers: &[Path], found: &'a FoundInJson) -> Reading<'a, Unreadable> {
    let found = found.as_ref().map_err(|refusal| *refusal)?;
    match pointers.iter().position(|known| known == pointer).and_then(|position| found[position].as_ref()) {
        Some(Ok(text)) => Ok(Some(text.into())),
        Some(Err(unreadable)) => Err(*unreadable),
        None => Ok(None),
    }
}
