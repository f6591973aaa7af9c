//! Making a long answer short, without losing the reason that it gives.

use serde_json::Value;
use waystation_message::AttemptLog;

/// The members in which JSON answers give their reason, the most telling first.
const REASON_MEMBERS: [&str; 7] =
    ["detail", "error_description", "message", "errorMessage", "reason", "error", "title"];

/// An answer with its reason first and without its layout. One that fits in a message's record stays as it is.
pub(super) fn condense(answer: &str) -> String {
    if answer.len() <= AttemptLog::EXCERPT {
        return answer.into();
    }
    let mut words = Vec::new();
    let document = serde_json::from_str::<Value>(answer).unwrap_or_default();
    let reasons = REASON_MEMBERS.iter().filter_map(|name| first_text(&document, name));
    words.extend(reasons.flat_map(|reason| reason.split_whitespace().chain(["|"])));
    if answer.starts_with('<') {
        words.extend(text_between_tags(answer).flat_map(str::split_whitespace));
        words.extend((!words.is_empty()).then_some("|"));
    }
    words.extend(answer.split_whitespace());
    words.join(" ")
}

/// The text of a member with this name. One that is nearer the top is preferred.
fn first_text<'a>(value: &'a Value, name: &str) -> Option<&'a str> {
    match value {
        Value::Object(members) => members
            .get(name)
            .and_then(Value::as_str)
            .or_else(|| members.values().find_map(|inner| first_text(inner, name))),
        Value::Array(items) => items.iter().find_map(|item| first_text(item, name)),
        _ => None,
    }
}

/// What an HTML page or a SOAP fault says.
fn text_between_tags(markup: &str) -> impl Iterator<Item = &str> {
    let pieces = markup.split('<').filter_map(|piece| piece.split_once('>'));
    pieces.filter(|(tag, _)| !tag.starts_with("style") && !tag.starts_with("script")).map(|(_, text)| text)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_reason_of_a_long_answer_comes_first() {
        let filler = "x".repeat(3000);
        let problem = json!({"a": filler, "title": "Invalid", "z": [{"detail": "card declined"}]});
        assert!(condense(&format!("{problem:#}")).starts_with(r#"card declined | Invalid | { "a": "xx"#));

        let fault = format!(
            "<s:Envelope xmlns:s='{filler}'>\n<style>p {{}}</style><faultstring>no such\naccount</faultstring>"
        );
        assert!(condense(&fault).starts_with("no such account | <s:Envelope"));
        assert_eq!(condense(&format!("a\n{}b", " ".repeat(300))), "a b");
    }

    #[test]
    fn a_short_answer_stays_as_it_is() {
        assert_eq!(condense("{\n  \"detail\": \"no\"\n}"), "{\n  \"detail\": \"no\"\n}");
    }
}
