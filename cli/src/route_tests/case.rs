//! One case of a `RouteTest`, checked against the manifests. A field in an error is one inside the case.

use std::collections::BTreeSet;
use std::path::Path;

use http::header::CONTENT_TYPE;
use http::{HeaderName, HeaderValue};
use serde_json::Value;
use waystation_api::{Problem, Trial};
use waystation_crds::resource::{CaseRequest, Expectation, ExpectedRequest, RouteCase};
use waystation_crds::{DestinationId, Invalid, require};
use waystation_operator::files::Checked;
use waystation_routing::Origin;

use crate::explain::{Given, method};
use crate::offline::read;

/// From here on a double stands for several whole numbers.
const FIRST_INEXACT: f64 = (1_u64 << f64::MANTISSA_DIGITS) as f64;

/// A case that can be run. Its destinations go by their ids as the manifests have them.
pub(super) struct Case<'a> {
    pub request: Given,
    pub sender: String,
    pub refused_with: Option<u16>,
    pub destinations: Option<BTreeSet<&'a str>>,
    /// Each with its id as the test has it too.
    pub requests: Vec<(&'a str, &'a str, &'a ExpectedRequest)>,
}

impl<'a> Case<'a> {
    /// `folder` is that of the test's file.
    pub(super) fn prepare(spec: &'a RouteCase, checked: &'a Checked, folder: &Path) -> Result<Self, Invalid> {
        let expect = &spec.expect;
        let cause = "expects nothing: give destinations, which may be [], or requests or refusedWith";
        require(*expect != Expectation::default(), "expect", cause)?;
        let expects_a_copy = expect.destinations.iter().flatten().next().is_some() || !expect.requests.is_empty();
        require(
            expect.refused_with.is_none() || !expects_a_copy,
            "expect.refusedWith",
            "leaves no destination a copy",
        )?;

        let destinations = expect.destinations.as_ref().map(|ids| {
            let find = |(position, id): (_, &String)| {
                find_destination(&format!("expect.destinations[{position}]"), id, checked)
            };
            ids.iter().enumerate().map(find).collect()
        });
        let mut requests = Vec::new();
        for (written, request) in &expect.requests {
            let field = format!("expect.requests.{written}");
            let is_empty = ExpectedRequest { json: None, ..request.clone() } == ExpectedRequest::default()
                && request.json.as_ref().is_none_or(|json| json.as_object().is_some_and(|members| members.is_empty()));
            require(!is_empty, &field, "expects nothing: give its method, url, headers, json or text")?;
            require_exact(request.json.as_ref(), &format!("{field}.json"), "expect the body as text")?;
            for (position, name) in request.without_headers.iter().enumerate() {
                let field = format!("{field}.withoutHeaders[{position}]");
                require(name.parse::<HeaderName>().is_ok(), &field, "is not a header's name")?;
            }
            requests.push((find_destination(&field, written, checked)?, written.as_str(), request));
        }
        Ok(Self {
            request: request(&spec.request, folder)?,
            sender: sender(spec.request.sender.as_deref(), checked)?,
            refused_with: expect.refused_with,
            destinations: destinations.transpose()?,
            requests,
        })
    }
}

/// A number that no 64-bit integer holds has been read from the file as a double, which may stand for many others.
fn require_exact(json: Option<&Value>, field: &str, advice: &str) -> Result<(), Invalid> {
    require(json.is_none_or(is_exact), field, format!("has a number that is too long to be read exactly: {advice}"))
}

fn is_exact(json: &Value) -> bool {
    match json {
        Value::Number(number) if number.is_f64() => number.as_f64().is_some_and(|double| double.abs() < FIRST_INEXACT),
        Value::Array(items) => items.iter().all(is_exact),
        Value::Object(members) => members.values().all(is_exact),
        _ => true,
    }
}

fn find_destination<'a>(field: &str, written: &str, checked: &'a Checked) -> Result<&'a str, Invalid> {
    let wanted = DestinationId::new(written).ok();
    let ids = || checked.destinations.iter().map(|destination| &destination.id);
    let unknown = || Invalid::new(field, Problem::unknown_id(written, ids().map(DestinationId::as_str)).detail);
    ids().find(|id| Some(*id) == wanted.as_ref()).map(DestinationId::as_str).ok_or_else(unknown)
}

fn sender(given: Option<&str>, checked: &Checked) -> Result<String, Invalid> {
    let Some(name) = given else { return Ok(String::new()) };
    let known = Vec::from_iter(checked.settings.senders.iter().map(|sender| sender.name.as_str()));
    let listed = if known.is_empty() { "none".into() } else { known.join(", ") };
    let cause = format_args!("there is no sender {name:?} in the settings, which list {listed}");
    let is_event = Origin::of(name) == Origin::Hub && name != Origin::sender_of_events("");
    require(known.contains(&name) || is_event, "request.sender", cause)?;
    Ok(name.into())
}

fn request(spec: &CaseRequest, folder: &Path) -> Result<Given, Invalid> {
    let mut headers = Vec::new();
    for (name, value) in &spec.headers {
        let header = name.parse::<HeaderName>().ok().zip(HeaderValue::from_bytes(value.as_bytes()).ok());
        headers.push(header.ok_or_else(|| Invalid::new(format!("request.headers.{name}"), "is not a valid header"))?);
    }
    require_exact(spec.body.as_ref(), "request.body", "give the body as a text, or in bodyFile")?;
    let body = match (&spec.body, &spec.body_file) {
        (Some(_), Some(_)) => return Err(Invalid::new("request.bodyFile", "give only one of body and bodyFile")),
        (None, Some(file)) => read(&folder.join(".").join(file))
            .map_err(|error| Invalid::new("request.bodyFile", format!("{error:#}")))?,
        (Some(Value::String(text)), None) => text.clone().into_bytes(),
        (Some(json), None) => {
            if !headers.iter().any(|(name, _)| name == CONTENT_TYPE) {
                headers.push((CONTENT_TYPE, HeaderValue::from_static("application/json")));
            }
            json.to_string().into_bytes()
        }
        (None, None) => Vec::new(),
    };
    let path = Trial::encode_target(spec.path.as_deref().unwrap_or("/"));
    require(path.starts_with('/'), "request.path", "must start with /")?;
    let method =
        method(spec.method.as_deref().unwrap_or("POST")).map_err(|error| Invalid::new("request.method", error))?;
    Ok(Given { method, path, headers, body: Some(body) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_number_that_has_been_rounded_is_neither_sent_nor_expected() {
        let checked = Checked::default();
        let fault = |case: Value| {
            let spec: RouteCase = serde_json::from_value(case).unwrap();
            Case::prepare(&spec, &checked, Path::new("")).err().map(|invalid| invalid.field)
        };
        let sending =
            |number: Value| json!({"name": "", "request": {"body": [number]}, "expect": {"destinations": []}});
        assert_eq!([json!(u64::MAX), json!(0.5)].map(|number| fault(sending(number))), [None, None]);
        assert_eq!(fault(sending(json!(2.5e19))).unwrap(), "request.body");
        let expecting = json!({"name": "", "expect": {"requests": {"d": {"json": {"wei": 2.5e19}}}}});
        assert_eq!(fault(expecting).unwrap(), "expect.requests.d.json");
    }
}
