//! URL-encoded fields, in a form or in a query.

use std::borrow::Cow;

use encoding_rs::Encoding;
use percent_encoding::percent_decode;

use super::Unreadable;
use super::media_type::charset_named;

/// The field in which an HTML form names its own charset.
pub(super) const CHARSET_FIELD: &str = "_charset_";

/// A name and its value. One value that cannot be read leaves the others readable.
pub(crate) struct Field<'a> {
    pub name: Cow<'a, str>,
    pub value: Result<Cow<'a, str>, Unreadable>,
}

/// A form starts with `name=`. What comes before the first `=` of JSON, XML or prose is not such a name.
pub(super) fn is_form(text: &str) -> bool {
    let is_foreign = |character: char| character.is_whitespace() || matches!(character, '{' | '<' | '"');
    text.trim().split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains(is_foreign))
}

/// The charset that a form names in its [`CHARSET_FIELD`].
pub(super) fn own_charset(text: &str) -> Option<&'static Encoding> {
    let (_, label) = pairs(text).find(|(name, _)| *name == CHARSET_FIELD)?;
    charset_named(label).ok()?
}

/// The fields, decoded and in order. The escapes stand for bytes in `charset`.
pub(crate) fn fields<'a>(text: &'a str, charset: &'static Encoding) -> impl Iterator<Item = Field<'a>> {
    // Escapes are ASCII, so a form in UTF-16 has them in UTF-8.
    let charset = charset.output_encoding();
    pairs(text).map(move |(name, value)| {
        let (name, name_is_malformed) = unescape(name, charset);
        let (value, value_is_malformed) = unescape(value, charset);
        let is_malformed = name_is_malformed || value_is_malformed;
        Field { name, value: if is_malformed { Err(Unreadable::Malformed(charset.name())) } else { Ok(value) } }
    })
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

/// Returns the text, and whether some of its bytes were not valid.
fn unescape<'a>(escaped: &'a str, charset: &'static Encoding) -> (Cow<'a, str>, bool) {
    if !escaped.contains(['%', '+']) {
        return (escaped.into(), false);
    }
    let spaced = escaped.replace('+', " ");
    let (encoded, _, is_unmappable) = charset.encode(&spaced);
    let bytes = Cow::from(percent_decode(&encoded));
    let (text, is_malformed) = charset.decode_without_bom_handling(&bytes);
    (text.into_owned().into(), is_malformed || is_unmappable)
}
