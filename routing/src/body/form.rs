//! URL-encoded forms, as expressions see them.

use std::borrow::Cow;

use super::document::Json;
use super::without_byte_order_mark;

/// The fields in which senders put JSON: GitHub and Slack use the first, and PreEmptive Analytics the second.
const JSON_FIELDS: [&str; 2] = ["payload", "data"];

/// The fields of a form, decoded and in order. A text that is not a form has none.
pub(crate) fn fields(text: &str) -> form_urlencoded::Parse<'_> {
    let text = text.trim();
    let form = if is_form(text) { text } else { "" };
    form_urlencoded::parse(form.as_bytes())
}

/// A form starts with `name=`. What comes before the first `=` of JSON, XML or prose is not such a name.
fn is_form(text: &str) -> bool {
    let is_foreign = |character: char| character.is_whitespace() || matches!(character, '{' | '<' | '"');
    text.split_once('=').is_some_and(|(name, _)| !name.is_empty() && !name.contains(is_foreign))
}

/// The JSON that a form carries in one of the [`JSON_FIELDS`].
pub(crate) fn embedded_json(text: &str) -> Option<Json<'static>> {
    JSON_FIELDS.into_iter().find_map(|wanted| {
        let (_, value) = fields(text).find(|(name, _)| name == wanted)?;
        Json::new(Cow::Owned(without_byte_order_mark(&value).to_owned()))
    })
}
