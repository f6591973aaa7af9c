//! Writing resources as YAML that kubectl reads back the same.

use serde::Serialize;
use serde::ser::Error as _;
use serde_yaml::Value;

use crate::kubectl::unquoted_reading;

/// Writes documents as one YAML stream.
///
/// The library cannot be asked to put `no` or `1_000` in quotes. A document with such a string is written as JSON, which
/// is YAML with every string in quotes.
pub fn to_yaml<T: Serialize>(documents: &[T]) -> Result<String, serde_yaml::Error> {
    let mut stream = String::new();
    for document in documents {
        let value = serde_yaml::to_value(document)?;
        stream += "---\n";
        if needs_quotes(&value) {
            stream += &json_for_yaml(&value).map_err(serde_yaml::Error::custom)?;
        } else {
            stream += &serde_yaml::to_string(&value)?;
        }
    }
    Ok(stream)
}

/// Whether kubectl could misread some string in `value`, as the library would write it.
fn needs_quotes(value: &Value) -> bool {
    match value {
        Value::String(text) => unquoted_reading(text).is_some(),
        Value::Sequence(items) => items.iter().any(needs_quotes),
        Value::Mapping(entries) => entries.iter().any(|(key, value)| needs_quotes(key) || needs_quotes(value)),
        _ => false,
    }
}

/// JSON, with escapes for the characters that YAML forbids or takes for line breaks, even in quotes.
fn json_for_yaml(value: &Value) -> serde_json::Result<String> {
    let mut json = String::new();
    for character in serde_json::to_string_pretty(value)?.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                json += &format!("\\u{:04x}", u32::from(character));
            }
            _ => json.push(character),
        }
    }
    Ok(json + "\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_kubectl_would_take_for_something_else_is_quoted() {
        for text in ["No", "y", "1_000", "0X1F"] {
            assert_eq!(to_yaml(&[[text]]).unwrap(), format!("---\n[\n  \"{text}\"\n]\n"));
        }
        assert_eq!(to_yaml(&[["1e3", "north", "1d"]]).unwrap(), "---\n- '1e3'\n- north\n- 1d\n");
    }

    #[test]
    fn a_document_that_is_written_as_json_reads_back_as_yaml() {
        let texts = ["no", "a\u{85}b \u{2028} c\u{7f}\u{ffff}", "é😀\"\n"];
        assert_eq!(serde_yaml::from_str::<[String; 3]>(&to_yaml(&[texts]).unwrap()).unwrap(), texts);
    }
}
