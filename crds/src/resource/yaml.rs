//! Writing resources as YAML that kubectl reads back the same.

use serde_yaml::Value;

/// The writer has no way to ask for quotes. This prefix makes it quote a string, and is then taken out of its output.
const FORCE_QUOTES: &str = "@waystation-quote@";

/// Writes documents as one YAML stream.
pub fn to_yaml<T: serde::Serialize>(documents: &[T]) -> Result<String, serde_yaml::Error> {
    let write = |document| {
        let mut value = serde_yaml::to_value(document)?;
        mark(&mut value);
        Ok(format!("---\n{}", serde_yaml::to_string(&value)?.replace(&format!(" '{FORCE_QUOTES}"), " '")))
    };
    documents.iter().map(write).collect()
}

/// Marks the strings that need quotes for kubectl's sake. The writer follows YAML 1.2, and kubectl follows 1.1, where
/// `no` is a boolean and `1_000` a number.
fn mark(value: &mut Value) {
    match value {
        Value::String(text) => {
            let is_word = ["y", "n", "yes", "no", "on", "off", "=", "<<"].contains(&&*text.to_ascii_lowercase());
            let is_number = text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c))
                && text.chars().all(|c| c.is_ascii_hexdigit() || "xXoO_.:+-".contains(c))
                && (text.contains(['_', ':', 'x', 'X', 'o', 'O']) || text.starts_with("0B"));
            if is_word || is_number {
                text.insert_str(0, FORCE_QUOTES);
            }
        }
        Value::Sequence(values) => {
            for value in values {
                mark(value);
            }
        }
        Value::Mapping(entries) => {
            for value in entries.values_mut() {
                mark(value);
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_that_kubectl_would_take_for_something_else_is_quoted() {
        let yaml = super::to_yaml(&[["No", "y", "1_000", "0X1F", "1e3", "north", "1d"]]).unwrap();
        assert_eq!(yaml, "---\n- 'No'\n- 'y'\n- '1_000'\n- '0X1F'\n- '1e3'\n- north\n- 1d\n");
    }
}
