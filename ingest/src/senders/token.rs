//! The schemes in which a request carries the secret itself: `Bearer`, `Basic` and `Token`.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderMap, Uri};
use percent_encoding::percent_decode_str;
use waystation_crds::config::{TokenPlace, decode_base64};

use super::proof::{Fault, Proof, header};

/// Reads `Authorization: Bearer <token>`.
pub(super) fn read_bearer(headers: &HeaderMap) -> Result<Proof<'_>, Fault> {
    Ok(Proof::Token(vec![authorization(headers, "bearer")?.into()]))
}

/// Reads the password in `Authorization: Basic <base64>`, if it is this user's.
pub(super) fn read_basic<'a>(headers: &HeaderMap, username: &str) -> Result<Proof<'a>, Fault> {
    let login = decode_base64(authorization(headers, "basic")?).ok_or(Fault::WrongToken)?;
    // Some clients, such as Python's `requests`, write a login in Latin-1.
    let login =
        String::from_utf8(login).unwrap_or_else(|error| error.as_bytes().iter().map(|&b| char::from(b)).collect());
    match login.split_once(':') {
        Some((user, password)) if user == username => Ok(Proof::Token(vec![password.to_owned().into()])),
        _ => Err(Fault::WrongUser),
    }
}

/// The credentials in `Authorization`, if they are of this scheme.
pub(super) fn authorization<'a>(headers: &'a HeaderMap, scheme: &str) -> Result<&'a str, Fault> {
    match header(headers, "authorization")?.split_once(' ') {
        Some((given, credentials)) if given.eq_ignore_ascii_case(scheme) => Ok(credentials.trim()),
        _ => Err(Fault::NoProof),
    }
}

/// Reads the token in a header or a query parameter.
pub(super) fn read<'a>(place: &TokenPlace, head: &'a Parts) -> Result<Proof<'a>, Fault> {
    match place {
        TokenPlace::Header(name) => Ok(Proof::Token(vec![header(&head.headers, name.as_str())?.into()])),
        TokenPlace::Query(name) => read_parameter(&head.uri, name),
    }
}

/// Reads the token in a query parameter. A `+` in it may be a space, or a part of base64 that was pasted into a URL.
pub(super) fn read_parameter<'a>(uri: &'a Uri, name: &str) -> Result<Proof<'a>, Fault> {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    let parameter = parameters.find(|parameter| is_named(parameter, name)).ok_or(Fault::NoProof)?;
    let written = parameter.split_once('=').map_or("", |(_, value)| value);
    let mut readings: Vec<Cow<'_, str>> = vec![percent_decode_str(written).decode_utf8_lossy()];
    readings.extend(form_urlencoded::parse(parameter.as_bytes()).map(|(_, value)| value));
    Ok(Proof::Token(readings))
}

fn is_named(parameter: &str, name: &str) -> bool {
    form_urlencoded::parse(parameter.as_bytes()).any(|(given, _)| given == name)
}

/// Removes every value in a token's place from a request.
pub fn remove_token(place: &TokenPlace, head: &mut Parts) {
    match place {
        TokenPlace::Header(name) => _ = head.headers.remove(name),
        TokenPlace::Query(name) => remove_parameter(name, head),
    }
}

/// The other parameters stay exactly as they were written.
fn remove_parameter(name: &str, head: &mut Parts) {
    let parameters = head.uri.query().unwrap_or_default().split('&');
    let (tokens, others): (Vec<_>, Vec<_>) = parameters.partition(|parameter| is_named(parameter, name));
    let Some(token) = tokens.first() else { return };

    // Proxies copy the URL into headers such as `X-Original-URI`, and browsers into `Referer`. Some encode it anew.
    let token = decode_twice(token);
    let repeats_token = |value: &[u8]| decode_twice(&String::from_utf8_lossy(value)).contains(&token);
    let copies = head.headers.iter().filter(|(_, value)| repeats_token(value.as_bytes()));
    for copy in copies.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
        head.headers.remove(copy);
    }

    let path = head.uri.path();
    let target = if others.is_empty() { path.to_owned() } else { format!("{path}?{}", others.join("&")) };
    head.uri = target.parse().expect("a target is still valid without one of its parameters");
}

/// A URL is encoded twice where it is a parameter of another.
fn decode_twice(text: &str) -> String {
    let once = percent_decode_str(text).decode_utf8_lossy();
    percent_decode_str(&once).decode_utf8_lossy().into_owned()
}
