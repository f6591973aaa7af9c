//! What to say about a field that the hub does not know.

use serde_ignored::Path;
use serde_json::Value;

use crate::Invalid;

const TOP_LEVEL_FIELDS: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];

/// Refuses a field at the top of a resource, unless every resource has it.
pub(super) fn check_top_level(name: &str) -> Result<(), Invalid> {
    if TOP_LEVEL_FIELDS.contains(&name) {
        return Ok(());
    }
    Err(refusal(name.into(), closest(name, TOP_LEVEL_FIELDS.into_iter())))
}

/// Refuses the field at `path` in the spec of a resource of this kind, and suggests a close one from its schema.
pub(super) fn in_spec(kind: &Value, path: &Path<'_>) -> Invalid {
    let spec = crate::resource::spec_schema(kind.as_str().unwrap_or_default());
    let suggestion = match path {
        Path::Map { parent, key } => schema_at(&spec, parent)["properties"]
            .as_object()
            .and_then(|fields| closest(key, fields.keys().map(String::as_str))),
        _ => None,
    };
    refusal(field_name(path), suggestion)
}

fn refusal(field: String, suggestion: Option<&str>) -> Invalid {
    let question = suggestion.map(|name| format!(": did you mean `{name}`?")).unwrap_or_default();
    Invalid::new(field, format!("unknown field{question}"))
}

/// The field that differs from `name` by the fewest edits, whatever their case, if it is close or one starts the other.
fn closest<'a>(name: &str, fields: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase().replace(['_', '-'], "");
    let most_edits = if name.len() <= 4 { 1 } else { 2 };
    let close = fields.filter_map(|field| {
        let lower = field.to_lowercase();
        let edits = strsim::osa_distance(&name, &lower);
        let is_a_start = name.len() >= 4 && (lower.starts_with(&name) || name.starts_with(&lower));
        (edits <= most_edits || is_a_start).then_some((edits, field))
    });
    close.min().map(|(_, field)| field)
}

fn schema_at<'a>(spec: &'a Value, path: &Path<'_>) -> &'a Value {
    match path {
        Path::Root => spec,
        Path::Seq { parent, .. } => &schema_at(spec, parent)["items"],
        Path::Map { parent, key } => {
            let object = schema_at(spec, parent);
            object["properties"].get(key).unwrap_or(&object["additionalProperties"])
        }
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => {
            schema_at(spec, parent)
        }
    }
}

fn field_name(path: &Path<'_>) -> String {
    match path {
        Path::Root => "spec".into(),
        Path::Seq { parent, index } => format!("{}[{index}]", field_name(parent)),
        Path::Map { parent, key } => format!("{}.{key}", field_name(parent)),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => field_name(parent),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::content::spec;
    use crate::resource::DestinationSpec;

    fn error(given: Value) -> String {
        spec::<DestinationSpec>(&json!({"kind": "Destination", "spec": given})).unwrap_err().to_string()
    }

    #[test]
    fn a_close_field_of_the_same_object_is_suggested() {
        assert_eq!(error(json!({"rate_limit": 1})), "spec.rate_limit: unknown field: did you mean `rateLimit`?");
        assert_eq!(error(json!({"URL": ""})), "spec.URL: unknown field: did you mean `url`?");
        assert!(error(json!({"timeoutSeconds": 1})).ends_with("`timeout`?"));
        assert!(error(json!({"storage": {"dead": 1}})).ends_with("`deadLetters`?"));
        assert!(error(json!({"ordering": {"key": [{"haeder": "a"}]}})).ends_with("`header`?"));
        assert_eq!(check_top_level("sepc").unwrap_err().to_string(), "sepc: unknown field: did you mean `spec`?");
    }

    #[test]
    fn nothing_is_suggested_from_afar_or_from_another_object() {
        assert_eq!(error(json!({"colour": 1})), "spec.colour: unknown field");
        assert_eq!(error(json!({"compny": 1})), "spec.compny: unknown field");
    }
}
