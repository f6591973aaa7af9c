//! The functions that read and write base64, JSON and XML.

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD};
use cel::common::types::{CelBytes, CelString};
use cel::common::value::CowVal;

use super::functions::Function;
use super::output::Output;
use super::value::{AnyValue, Value, as_text, is_null, wrong_types};
use crate::body::document::{HalfPairs, Json};
use crate::body::{Body, xml};
use crate::budget::Meter;
use crate::failure::Stop;
use crate::field_path::Path;

/// Parsing this many bytes counts as one step.
const BYTES_PARSED_PER_STEP: usize = 4;
const MAX_ENCODED_BYTES: usize = 16 << 20;

/// Calls one of this file's functions, or else one of CEL's own.
pub(super) fn call<'a>(function: &Function, arguments: Vec<Value<'a>>, meter: &Meter<'_>) -> Result<Value<'a>, Stop> {
    let name = function.name.as_str();
    let [argument] = &arguments[..] else { return function.call(arguments, meter) };
    match name {
        "base64.encode" => {
            let bytes = bytes_of(name, &**argument, meter)?;
            meter.allocate(bytes.len().div_ceil(3) * 4)?;
            Ok(text(BASE64_STANDARD.encode(bytes)))
        }
        "base64.decode" => {
            let encoded = as_utf8(name, bytes_of(name, &**argument, meter)?)?;
            let decoded = BASE64_STANDARD_NO_PAD.decode(encoded.trim_end_matches('='));
            let decoded = decoded.or(Err(Stop::error("`base64.decode` was given a text that is not base64")))?;
            Ok(CowVal::owned(CelBytes::from(decoded)))
        }
        "json.encode" => {
            let mut output = Output::new(MAX_ENCODED_BYTES, meter);
            output.json(&**argument)?;
            Ok(text(output.into_string()))
        }
        "json.decode" => {
            let json = Json::parse(as_utf8(name, bytes_of(name, &**argument, meter)?)?);
            let json = json.ok_or_else(|| Stop::error("`json.decode` was given a text that is not JSON"))?;
            Ok(CowVal::Owned(json.build_whole(HalfPairs::Refused)?))
        }
        // The crate would replace the bytes that are not valid.
        "string" if argument.downcast_ref::<CelBytes>().is_some() => {
            Ok(text(as_utf8(name, bytes_of(name, &**argument, meter)?)?.into()))
        }
        _ => function.call(arguments, meter),
    }
}

/// `xml(path)` and `xml(path, default)`: the text of the first element of the body whose own path ends in `path`.
pub(super) fn xml<'a>(body: &Body<'_>, arguments: Vec<Value<'a>>, meter: &Meter<'_>) -> Result<Value<'a>, Stop> {
    let Some(path) = arguments.first().and_then(|path| as_text(&**path)) else {
        return Err(wrong_types("xml", arguments.iter().map(|argument| &**argument)));
    };
    body.check()?;
    meter.spend((body.size() + path.len()) / BYTES_PARSED_PER_STEP)?;
    match xml::extract(body.text(), &[Path::from_element_names(path)]).map(|mut found| found.remove(0)) {
        Ok(Some(found)) => Ok(text(body.intact(found.into())?.into_owned())),
        Ok(None) => arguments.into_iter().nth(1).ok_or(Stop::missing("the body has no such element with a text")),
        Err(refusal) if body.is_at_fault(refusal) => Err(refusal.into()),
        // The default must not stand in here, or a template would deliver it in place of a body that it cannot read.
        Err(_) => Err(Stop::missing("the body is not XML")),
    }
}

/// Whether some element can have this path.
pub(super) fn is_element_path(path: &str) -> bool {
    let is_name = |name: &String| !name.is_empty() && !name.contains([':', '@', '[', '*', '(', ' ']);
    Path::from_element_names(path).steps().iter().all(is_name)
}

/// The bytes of a string or of bytes. Reading them is counted.
fn bytes_of<'v>(function: &str, value: &'v AnyValue, meter: &Meter<'_>) -> Result<&'v [u8], Stop> {
    let bytes = as_text(value).map(str::as_bytes).or_else(|| Some(value.downcast_ref::<CelBytes>()?.inner()));
    let bytes = bytes.ok_or_else(|| if is_null(value) { Stop::NULL } else { wrong_types(function, [value]) })?;
    meter.spend(1 + bytes.len() / BYTES_PARSED_PER_STEP)?;
    Ok(bytes)
}

fn as_utf8<'v>(function: &str, bytes: &'v [u8]) -> Result<&'v str, Stop> {
    str::from_utf8(bytes).map_err(|_invalid| Stop::error(format!("`{function}` was given bytes that are not UTF-8")))
}

fn text(text: String) -> Value<'static> {
    CowVal::owned(CelString::from(text))
}
