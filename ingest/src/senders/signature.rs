//! Signatures in one header: the scheme `HMAC`, and every provider's scheme that is a case of it or of a list.

use http::HeaderMap;
use waystation_crds::config::{Algorithm, Signature, SignatureList, TIMESTAMP, decode_base64};
use waystation_crds::resource::{HmacAlgorithm, HmacEncoding};

use super::proof::{Fault, Proof, check_age, header};

/// A count since 1970 from here up is in milliseconds. In seconds it would be after the year 5000.
const FIRST_IN_MILLISECONDS: u64 = 100_000_000_000;
/// What may stand between two signatures.
const SEPARATORS: [char; 3] = [',', ';', ' '];

pub(super) fn read<'a>(
    scheme: &Signature,
    headers: &HeaderMap,
    body: Option<&'a [u8]>,
    now: u64,
) -> Result<Proof<'a>, Fault> {
    let lines = scheme.headers.iter().flat_map(|name| headers.get_all(name));
    let lines = Vec::from_iter(lines.filter_map(|line| str::from_utf8(line.as_bytes()).ok()));
    let decode = |text| match scheme.encoding {
        HmacEncoding::Hex => hex::decode(text).ok(),
        HmacEncoding::Base64 => decode_base64(text),
    };
    let signatures = Vec::from_iter(lines.iter().flat_map(|line| items(line, &scheme.prefix)).filter_map(decode));
    if signatures.is_empty() {
        return Err(if lines.is_empty() { Fault::NoProof } else { Fault::WrongSignature });
    }
    let mut time = "";
    if let Some(name) = &scheme.timestamp_header {
        time = header(headers, name.as_str())?;
        check_age(seconds(time), now, scheme.tolerance)?;
    }
    let [before, after] = [&scheme.before_body, &scheme.after_body].map(|text| text.replace(TIMESTAMP, time));
    Ok(Proof::of_body(scheme.algorithm, (before, body, after), signatures))
}

/// What follows the prefix in each item of a header. The prefix may itself have a separator in it.
fn items<'a>(line: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let starts = std::iter::once(0).chain(line.match_indices(SEPARATORS).map(|(position, _)| position + 1));
    starts.filter_map(move |start| line[start..].strip_prefix(prefix)?.split(SEPARATORS).next())
}

/// Reads a header such as Stripe's `t=<time>,v1=<hex>,v1=<hex>`.
pub(super) fn read_list<'a>(
    list: &SignatureList,
    headers: &HeaderMap,
    body: Option<&'a [u8]>,
    now: u64,
) -> Result<Proof<'a>, Fault> {
    let items = header(headers, list.header)?.split(list.separator).map(str::trim);
    let time = items.clone().find_map(|item| item.strip_prefix(list.time_prefix)).ok_or(Fault::WrongSignature)?;
    check_age(time.parse().ok(), now, Signature::TOLERANCE)?;
    let signatures = items.filter_map(|item| hex::decode(item.strip_prefix(list.signature_prefix)?).ok()).collect();
    let text = (format!("{time}{}", list.joint), body, String::new());
    Ok(Proof::of_body(Algorithm::Hmac(HmacAlgorithm::Sha256), text, signatures))
}

/// The seconds since 1970 of a timestamp in seconds, in milliseconds or as in RFC 3339.
fn seconds(time: &str) -> Option<u64> {
    match time.parse() {
        Ok(count @ FIRST_IN_MILLISECONDS..) => Some(count / 1000),
        Ok(count) => Some(count),
        Err(_) => time.parse::<jiff::Timestamp>().ok()?.as_second().try_into().ok(),
    }
}
