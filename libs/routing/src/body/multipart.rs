//! The text fields of a `multipart/form-data` body.

use std::convert::Infallible;

use encoding_rs::Encoding;
use futures::FutureExt;
use http::HeaderMap;
use multer::Multipart;
use multer::bytes::Bytes;

use super::Unreadable;
use super::form::{CHARSET_FIELD, Field};
use super::limits::MAX_BODY_VALUES;
use super::media_type::{MediaType, charset_named};
use crate::text;

/// A part that is not a file.
struct Part {
    name: String,
    charset: Result<Option<&'static Encoding>, Unreadable>,
    content: Bytes,
}

/// The form's fields in order, without its files.
pub(super) fn fields(media_type: MediaType<'_>, body: &[u8]) -> Result<Vec<Field<'static>>, Unreadable> {
    // The parser is asynchronous, and never has to wait for a body that is all there.
    let parts = parts(media_type, body).now_or_never().unwrap_or(Err(Unreadable::NotMultipart))?;
    let forms_charset = match parts.iter().find(|part| part.name == CHARSET_FIELD) {
        Some(part) => charset_named(&String::from_utf8_lossy(&part.content))?,
        None => media_type.charset()?,
    };
    let value_of = |part: &Part| {
        let decoded = text::decode_body(&part.content, part.charset?.or(forms_charset));
        match decoded.malformed_in {
            Some(charset) => Err(Unreadable::Malformed(charset)),
            None => Ok(decoded.text.into_owned().into()),
        }
    };
    Ok(parts.into_iter().map(|part| Field { value: value_of(&part), name: part.name.into() }).collect())
}

async fn parts(media_type: MediaType<'_>, body: &[u8]) -> Result<Vec<Part>, Unreadable> {
    let broken = |_quotes_the_body: multer::Error| Unreadable::NotMultipart;
    let boundary = multer::parse_boundary(media_type.0).map_err(broken)?;
    let whole = Ok::<_, Infallible>(Bytes::copy_from_slice(body));
    let mut form = Multipart::new(futures::stream::iter([whole]), boundary);
    let mut parts = Vec::new();
    while let Some(field) = form.next_field().await.map_err(broken)? {
        if field.index() == MAX_BODY_VALUES {
            return Err(Unreadable::TooManyValues);
        }
        if field.file_name().is_none() {
            let name = field.name().ok_or(Unreadable::NotMultipart)?.to_owned();
            let charset = charset_of(field.headers());
            parts.push(Part { name, charset, content: field.bytes().await.map_err(broken)? });
        }
    }
    Ok(parts)
}

fn charset_of(headers: &HeaderMap) -> Result<Option<&'static Encoding>, Unreadable> {
    let transfer_encoding = headers.get("content-transfer-encoding").map(|name| name.as_bytes().to_ascii_lowercase());
    match transfer_encoding.as_deref() {
        None | Some(b"7bit" | b"8bit" | b"binary") => MediaType::of(headers).charset(),
        Some(_) => Err(Unreadable::UnknownCharset),
    }
}
