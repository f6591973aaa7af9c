//! The variables that expressions read. Each is built when an expression first reads it, and shared by the others.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use cel::common::types::{CelMap, CelMapKey, CelNull, CelString, CelTimestamp};
use chrono::DateTime;
use uuid::Uuid;

use super::value::{AnyValue, size};
use crate::body::document::{Json, Members, TooManyValues};
use crate::body::form;
use crate::budget::{Allowance, MAX_BODY_VALUES};
use crate::failure::Stop;
use crate::fields::Fields;
use crate::request::header_text;
use crate::{cloud_event, level};

/// Reading this many bytes of a body for a second time counts as one step.
const BYTES_REREAD_PER_STEP: usize = 8;

/// Where an expression stands, which decides the variables that it may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    #[default]
    Filter,
    Template,
}

impl Scope {
    pub(super) fn variables(self) -> impl Iterator<Item = Variable> {
        // Filters run before a message is stored, so it has no receipt yet.
        let is_known = move |variable: &Variable| self == Self::Template || !variable.is_of_receipt();
        Variable::ALL.into_iter().filter(is_known)
    }
}

/// What the hub gave a message when it accepted it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Receipt {
    pub id: Uuid,
    /// Milliseconds since 1970.
    pub accepted_millis: i64,
}

/// A name that an expression may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Variable {
    Headers,
    Path,
    Query,
    Body,
    Form,
    Method,
    CloudEvent,
    Company,
    Application,
    Sender,
    Id,
    AcceptedAt,
}

impl Variable {
    const ALL: [Self; 12] = [
        Self::Headers,
        Self::Path,
        Self::Query,
        Self::Body,
        Self::Form,
        Self::Method,
        Self::CloudEvent,
        Self::Company,
        Self::Application,
        Self::Sender,
        Self::Id,
        Self::AcceptedAt,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Headers => "headers",
            Self::Path => "path",
            Self::Query => "query",
            Self::Body => "body",
            Self::Form => "form",
            Self::Method => "method",
            Self::CloudEvent => "ce",
            Self::Company => "company",
            Self::Application => "application",
            Self::Sender => "sender",
            Self::Id => "id",
            Self::AcceptedAt => "acceptedAt",
        }
    }

    /// The feature level that introduced the variable.
    pub(super) fn level(self) -> u32 {
        match self {
            Self::Form | Self::Method | Self::CloudEvent | Self::Id | Self::AcceptedAt => level::SECOND_RELEASE,
            _ => level::FIRST_RELEASE,
        }
    }

    fn is_of_receipt(self) -> bool {
        matches!(self, Self::Id | Self::AcceptedAt)
    }

    pub(crate) fn may_read_body(self) -> bool {
        matches!(self, Self::Body | Self::Form | Self::CloudEvent | Self::Company | Self::Application)
    }
}

type Built = Result<Box<AnyValue>, TooManyValues>;

/// The variables of one message.
pub(crate) struct Variables<'a, 'm> {
    fields: &'a Fields<'m>,
    pub(super) allowance: &'a Allowance<'a>,
    /// Only the variables of a template have one.
    receipt: Option<Receipt>,
    json: OnceCell<Option<Json<'a>>>,
    /// One cell for each of [`Variable::ALL`].
    values: [OnceCell<Built>; Variable::ALL.len()],
}

impl<'a, 'm> Variables<'a, 'm> {
    pub(crate) fn new(fields: &'a Fields<'m>, allowance: &'a Allowance<'a>) -> Self {
        Self { fields, allowance, receipt: None, json: OnceCell::new(), values: Default::default() }
    }

    /// The variables of a stored message, for a template.
    pub(crate) fn with_receipt(self, receipt: Receipt) -> Self {
        Self { receipt: Some(receipt), ..self }
    }

    pub(super) fn are_for_template(&self) -> bool {
        self.receipt.is_some()
    }

    pub(crate) fn fields(&self) -> &'a Fields<'m> {
        self.fields
    }

    /// A variable's value. `body` has the members that any expression of the config reads.
    pub(super) fn get(&self, variable: Variable) -> Result<&AnyValue, Stop> {
        match self.values[variable as usize].get_or_init(|| self.build_and_grant(variable)) {
            Ok(value) if variable == Variable::Body && self.are_for_template() => self.check_whole().map(|()| &**value),
            Ok(value) => Ok(&**value),
            Err(TooManyValues) => Err(too_many_values()),
        }
    }

    /// A filter sees `null` for what cannot be read. A template must not, or it would deliver that in place of the
    /// message, and the message would be gone.
    fn check_whole(&self) -> Result<(), Stop> {
        match self.json() {
            None if !self.fields.request.body.is_empty() => {
                Err(Stop::error("the message's body cannot be read as JSON"))
            }
            Some(json) if json.was_cut.get() => Err(Stop::error("the message's body is nested too deeply")),
            _ => Ok(()),
        }
    }

    /// Builds `body` with only one expression's members, for a body that is too large to be shared. What other
    /// expressions read then cannot make this one fail.
    pub(super) fn body_with_only(&self, members: &Members) -> Result<Box<AnyValue>, Stop> {
        self.allowance.take((self.text().len() / BYTES_REREAD_PER_STEP) as u64)?;
        self.body(members).map_err(|TooManyValues| too_many_values())
    }

    /// Whether `value` is the `headers` variable itself, in which names are looked up in any letter case.
    pub(super) fn is_headers(&self, value: &AnyValue) -> bool {
        let headers = self.values[Variable::Headers as usize].get();
        matches!(headers, Some(Ok(headers)) if std::ptr::addr_eq(&**headers, value))
    }

    fn build(&self, variable: Variable) -> Built {
        let request = &self.fields.request;
        match variable {
            Variable::Headers => text_map(request.headers.keys().map(|name| {
                let values = request.headers.get_all(name).iter().map(|value| header_text(value.as_bytes()));
                (name.as_str(), values.collect::<Vec<_>>().join(", "))
            })),
            Variable::Query => text_map(request.query()),
            Variable::Form => text_map(form::fields(self.text())),
            Variable::CloudEvent => text_map(cloud_event::attributes(request.headers, || self.json())?),
            Variable::Body => self.body(&self.fields.plan.members),
            Variable::Path => Ok(text(request.path())),
            Variable::Method => Ok(text(request.method)),
            Variable::Sender => Ok(text(request.sender)),
            Variable::Company => Ok(text(self.fields.company().unwrap_or_default())),
            Variable::Application => Ok(text(self.fields.application().unwrap_or_default())),
            Variable::Id => Ok(text(self.receipt.unwrap_or_default().id)),
            Variable::AcceptedAt => {
                let time = DateTime::from_timestamp_millis(self.receipt.unwrap_or_default().accepted_millis);
                Ok(Box::new(CelTimestamp::from(time.unwrap_or_default().fixed_offset())))
            }
        }
    }

    fn body(&self, members: &Members) -> Built {
        match self.json() {
            Some(json) => json.build(members),
            None => Ok(Box::new(CelNull)),
        }
    }

    /// The JSON that is the body, or that a form carries.
    fn json(&self) -> Option<&Json<'a>> {
        let find = || Json::new(Cow::Borrowed(self.text())).or_else(|| form::embedded_json(self.text()));
        self.json.get_or_init(find).as_ref()
    }

    /// Builds a variable, and adds to the allowance for what it holds of the body. What no expression reads adds
    /// nothing, so padding cannot make a costly message pass for an ordinary one.
    fn build_and_grant(&self, variable: Variable) -> Built {
        let built = self.build(variable);
        if matches!(variable, Variable::Body | Variable::Form) {
            let bytes_read = built.as_deref().map_or(usize::MAX, size);
            self.allowance.grant_for_body(bytes_read.min(self.text().len()));
        }
        built
    }

    fn text(&self) -> &'a str {
        self.fields.text()
    }
}

fn too_many_values() -> Stop {
    let thousands = MAX_BODY_VALUES / 1000;
    Stop::over_budget(format!("it reads more than its budget of {thousands},000 values of the body"))
}

fn text(text: impl Into<String>) -> Box<AnyValue> {
    Box::new(CelString::from(text.into()))
}

/// A map from each name to its first value.
fn text_map(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>) -> Built {
    let mut entries = HashMap::new();
    for (name, value) in pairs {
        entries.entry(CelMapKey::from(name.into())).or_insert_with(|| text(value));
        if entries.len() > MAX_BODY_VALUES {
            return Err(TooManyValues);
        }
    }
    Ok(Box::new(CelMap::from(entries)))
}
