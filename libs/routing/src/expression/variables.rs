//! The variables that expressions read. Each is built when an expression first reads it, and shared by the others.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use cel::common::types::{CelInt, CelMap, CelMapKey, CelNull, CelString, CelTimestamp};
use chrono::DateTime;
use http::{HeaderMap, HeaderValue};
use uuid::Uuid;

use super::value::{AnyValue, size};
use crate::body::document::{HalfPairs, Json, Members};
use crate::body::form::Field;
use crate::body::limits::MAX_BODY_VALUES;
use crate::body::{Body, Unreadable};
use crate::budget::Allowance;
use crate::cloud_event;
use crate::failure::{EvaluationError, Stop};
use crate::request::{HIDDEN, IsSecret, Request, header_text};

/// Where an expression stands, which decides the variables that it may read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    #[default]
    Filter,
    Template,
    /// `successWhen`.
    Answer,
}

impl Scope {
    pub(super) fn variables(self) -> impl Iterator<Item = Variable> {
        let is_known = move |variable: &Variable| match variable {
            Variable::Response => self == Self::Answer,
            // Filters run before a message is stored, so it has no receipt yet.
            Variable::Id | Variable::AcceptedAt => self == Self::Template,
            _ => self != Self::Answer,
        };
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
    Raw,
    Form,
    Method,
    CloudEvent,
    Company,
    Application,
    Sender,
    Id,
    AcceptedAt,
    Response,
}

impl Variable {
    const ALL: [Self; 14] = [
        Self::Headers,
        Self::Path,
        Self::Query,
        Self::Body,
        Self::Raw,
        Self::Form,
        Self::Method,
        Self::CloudEvent,
        Self::Company,
        Self::Application,
        Self::Sender,
        Self::Id,
        Self::AcceptedAt,
        Self::Response,
    ];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Headers => "headers",
            Self::Path => "path",
            Self::Query => "query",
            Self::Body => "body",
            Self::Raw => "raw",
            Self::Response => "response",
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

    pub(crate) fn may_read_body(self) -> bool {
        matches!(self, Self::Body | Self::Raw | Self::Form | Self::CloudEvent | Self::Company | Self::Application)
    }
}

type Built = Result<Box<AnyValue>, Unreadable>;

/// The variables that have been built.
#[derive(Default)]
pub(crate) struct Values {
    /// There is one cell for each of [`Variable::ALL`].
    whole: [OnceCell<Built>; Variable::ALL.len()],
    /// The variables that are made of headers, for the expressions that may not read the secret ones.
    masked_headers: OnceCell<Built>,
    masked_cloud_event: OnceCell<Built>,
}

impl Values {
    /// Whether the expressions that share these have together asked for more of `body` than may be built.
    pub(crate) fn has_overflowed(&self) -> bool {
        matches!(self.whole[Variable::Body as usize].get(), Some(Err(Unreadable::TooManyValues)))
    }
}

/// What expressions are evaluated for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Routing,
    /// The same, but what a message lacks is named.
    Explaining,
    Source,
    Template(Receipt),
    /// The message is a receiver's answer, which has this status. Its body may have been cut short.
    Answer {
        status: u16,
        is_whole: bool,
    },
}

/// The parts of a message that variables are built from.
///
/// It is a trait because the company and the application may themselves be found by expressions.
pub(crate) trait MessageView<'m> {
    fn request(&self) -> &Request<'m>;
    fn body(&self) -> &Body<'m>;
    /// The members of `body` that any expression of this purpose reads.
    fn members(&self, purpose: Purpose) -> &Members;
    fn company(&self) -> Result<Option<&str>, &EvaluationError>;
    fn application(&self) -> Result<Option<&str>, &EvaluationError>;
}

/// The variables of one message.
#[derive(Clone, Copy)]
pub(crate) struct Variables<'a, 'm> {
    fields: &'a dyn MessageView<'m>,
    values: &'a Values,
    pub(super) allowance: &'a Allowance<'a>,
    purpose: Purpose,
    is_secret: Option<&'a IsSecret>,
}

impl<'a, 'm> Variables<'a, 'm> {
    /// The `values` must not be shared with another purpose.
    pub(crate) fn new(
        purpose: Purpose,
        fields: &'a dyn MessageView<'m>,
        values: &'a Values,
        allowance: &'a Allowance<'a>,
    ) -> Self {
        Self { fields, values, allowance, purpose, is_secret: None }
    }

    /// The same variables, in which each secret header has the value `hidden`. A filter can still ask whether it is there.
    pub(crate) fn masking(self, is_secret: Option<&'a IsSecret>) -> Self {
        Self { is_secret, ..self }
    }

    fn cell(&self, variable: Variable) -> &'a OnceCell<Built> {
        match (variable, self.is_secret) {
            (Variable::Headers, Some(_)) => &self.values.masked_headers,
            (Variable::CloudEvent, Some(_)) => &self.values.masked_cloud_event,
            _ => &self.values.whole[variable as usize],
        }
    }

    fn headers(&self) -> Cow<'m, HeaderMap> {
        let all = self.fields.request().headers;
        let mut shown = Cow::Borrowed(all);
        for name in all.keys().filter(|name| self.is_secret.is_some_and(|is_secret| is_secret(name))) {
            shown.to_mut().insert(name, HeaderValue::from_static(HIDDEN));
        }
        shown
    }

    pub(super) fn are_for_template(&self) -> bool {
        matches!(self.purpose, Purpose::Template(_))
    }

    /// Whether anyone will read why a key is missing. Routing spends nothing on that.
    pub(crate) fn name_what_is_missing(&self) -> bool {
        !matches!(self.purpose, Purpose::Routing | Purpose::Source)
    }

    pub(crate) fn fields(&self) -> &'a dyn MessageView<'m> {
        self.fields
    }

    /// A variable's value. `body` has the members that any expression of the same purpose reads.
    pub(super) fn get(&self, variable: Variable) -> Result<&AnyValue, Stop> {
        let id = match variable {
            Variable::Company => self.fields.company(),
            Variable::Application => self.fields.application(),
            _ => Ok(None),
        };
        let id = id.map_err(|failure| Stop::Error(failure.clone()))?.unwrap_or_default();
        match self.cell(variable).get_or_init(|| self.build_and_grant(variable, id)) {
            Ok(value) if variable == Variable::Body && self.are_for_template() => self.check_json().map(|()| &**value),
            Ok(value) => Ok(&**value),
            Err(unreadable) => Err((*unreadable).into()),
        }
    }

    /// A filter sees `null` for a body that is not JSON. A template must not, or it would deliver that in place of the
    /// message, and the message would be gone.
    fn check_json(&self) -> Result<(), Stop> {
        let body = self.fields.body();
        if body.json()?.is_none() && !body.is_empty() {
            return Err(Stop::error("the message's body cannot be read as JSON"));
        }
        Ok(())
    }

    /// The same for `form`, which is empty for a body that is no form.
    pub(super) fn check_form(&self) -> Result<(), Stop> {
        let body = self.fields.body();
        body.check()?;
        if !body.is_form() && !body.is_empty() {
            return Err(Stop::error("the message's body cannot be read as a form"));
        }
        Ok(())
    }

    /// Builds `body` with only one expression's members, for a body that is too large to be shared. What other
    /// expressions read then cannot make this one fail.
    pub(super) fn body_with_only(&self, members: &Members) -> Result<Box<AnyValue>, Stop> {
        // A source has too few steps to pay for this. Only a tenant's is asked to, since it could have many such sources.
        if !matches!(self.purpose, Purpose::Source) || self.is_secret.is_some() {
            self.allowance.take_for_rereading(self.fields.body().size())?;
        }
        Ok(self.body(members)?)
    }

    /// Whether `value` is `headers` or `response.headers` itself, in which names are looked up in any letter case.
    pub(super) fn is_headers(&self, value: &AnyValue) -> bool {
        let built = |variable| self.cell(variable).get()?.as_ref().ok();
        let of_response =
            || built(Variable::Response)?.downcast_ref::<CelMap>()?.inner().get(&CelMapKey::from("headers"));
        built(Variable::Headers).or_else(of_response).is_some_and(|headers| std::ptr::addr_eq(&**headers, value))
    }

    /// `id` is the value of the variable if that is `company` or `application`.
    fn build(&self, variable: Variable, id: &str) -> Built {
        let request = self.fields.request();
        let receipt = if let Purpose::Template(receipt) = self.purpose { receipt } else { Receipt::default() };
        match variable {
            Variable::Headers => {
                let headers = self.headers();
                text_map(headers.keys().map(|name| {
                    let values = headers.get_all(name).iter().map(|value| header_text(value.as_bytes()));
                    Field { name: name.as_str().into(), value: Ok(values.collect::<Vec<_>>().join(", ").into()) }
                }))
            }
            Variable::Query => text_map(request.query()),
            Variable::Form => {
                let body = self.fields.body();
                body.check()?;
                let is_form = if self.are_for_template() { body.is_form() } else { body.has_form_fields() };
                text_map(is_form.then(|| body.form_fields()).into_iter().flatten())
            }
            Variable::CloudEvent => text_map(cloud_event::attributes(&self.headers(), || self.fields.body().json())?),
            Variable::Body => self.body(self.fields.members(self.purpose)),
            Variable::Raw => Ok(text(self.fields.body().whole_text()?)),
            Variable::Response => self.response(),
            Variable::Path => Ok(text(request.path())),
            Variable::Method => Ok(text(request.method)),
            Variable::Sender => Ok(text(request.sender)),
            Variable::Company | Variable::Application => Ok(text(id)),
            Variable::Id => Ok(text(receipt.id)),
            Variable::AcceptedAt => {
                let time = DateTime::from_timestamp_millis(receipt.accepted_millis);
                Ok(Box::new(CelTimestamp::from(time.unwrap_or_default().fixed_offset())))
            }
        }
    }

    /// `response`. Its `body` is the answer's JSON, or else its text.
    fn response(&self) -> Built {
        let Purpose::Answer { status, is_whole } = self.purpose else { return Ok(Box::new(CelNull)) };
        let body = match self.fields.body().whole_text() {
            _ if !is_whole => Err(Unreadable::CutShort),
            Ok(whole) => {
                Json::parse(whole).map_or_else(|| Ok(text(whole)), |json| json.build_whole(HalfPairs::Replaced))
            }
            Err(unreadable) => Err(unreadable),
        };
        let members: [(_, Box<AnyValue>); 3] = [
            ("status", Box::new(CelInt::from(i64::from(status)))),
            ("headers", self.build(Variable::Headers, "")?),
            ("body", body.unwrap_or_else(|unreadable| Box::new(unreadable))),
        ];
        Ok(Box::new(CelMap::from(HashMap::from(members.map(|(name, value)| (CelMapKey::from(name), value))))))
    }

    fn body(&self, members: &Members) -> Built {
        let half_pairs = match self.purpose {
            Purpose::Routing | Purpose::Explaining | Purpose::Answer { .. } => HalfPairs::Replaced,
            Purpose::Source | Purpose::Template(_) => HalfPairs::Refused,
        };
        match self.fields.body().json()? {
            Some(json) => json.build(members, half_pairs),
            None => Ok(Box::new(CelNull)),
        }
    }

    /// Builds a variable, and adds to the allowance for what it holds of the body. What no expression reads adds
    /// nothing, so padding cannot make a costly message pass for an ordinary one.
    ///
    /// A source is granted nothing, since its result must not depend on whether it is the first to read the body.
    fn build_and_grant(&self, variable: Variable, id: &str) -> Built {
        let built = self.build(variable, id);
        if matches!(variable, Variable::Body | Variable::Raw | Variable::Form)
            && !matches!(self.purpose, Purpose::Source)
        {
            let bytes_read = match &built {
                Ok(value) => size(&**value),
                Err(Unreadable::TooManyValues) => usize::MAX,
                Err(_) => 0,
            };
            self.allowance.grant_for_body(bytes_read.min(self.fields.body().size()));
        }
        built
    }
}

fn text(text: impl Into<String>) -> Box<AnyValue> {
    Box::new(CelString::from(text.into()))
}

/// A map from each name to its first value.
fn text_map<'a>(fields: impl IntoIterator<Item = Field<'a>>) -> Built {
    let mut entries = HashMap::new();
    for Field { name, value } in fields {
        entries.entry(CelMapKey::from(name.into_owned())).or_insert_with(|| match value {
            Ok(value) => text(value),
            Err(unreadable) => Box::new(unreadable),
        });
        if entries.len() > MAX_BODY_VALUES {
            return Err(Unreadable::TooManyValues);
        }
    }
    Ok(Box::new(CelMap::from(entries)))
}
