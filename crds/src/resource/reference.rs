//! The resource reference, generated from the schemas.

use serde_json::Value;

const PREFACE: &str = "# Resource reference

This page is the output of `waystation crds --reference`. `kubectl explain` shows the same text.

Both resources are namespaced, in `waystation.dev/v1alpha1`. A change takes effect with no restart.

| Type | Written as |
|---|---|
| time span | Seconds with up to three decimals (`86400`, `1.5`), `[d.]hh:mm[:ss[.fff]]` (`24:00`, `1.00:00`), or units (`500ms`, `1h30m`, `7d`). From 0 to `10675199.02:48:05.477`. |
| size | Bytes, or a Kubernetes quantity (`64Ki`, `256Mi`, `1Gi`, `500M`). |

## In files

`waystation run`, `check` and `explain` read a file as kubectl does. It may hold YAML documents with `---` between them, JSON
documents one after another, or lists such as `List`. Resources of other kinds, and Kustomizations, are passed over.

| In the file | What it means |
|---|---|
| `yes`, `no`, `on` or `off` in a boolean field | True or false |
| `1_000`, `0x10` or `010` in a numeric field | 1000, 16 or 8 |
| `no` or `007` in a text field | That text. kubectl needs it in quotes |
| `y`, `n` or `on` as a key, as in `request.json` | That text, with a warning. kubectl needs it in quotes |
| `no`, `Y` or `007` as a value in `request.json`, even in quotes | An error in a YAML file. Write `false` or `7`, or `\"${'no'}\"` for the text |
| `010` as a time span or a size, even in quotes | An error in a YAML file. Drop the zero in front |
| A field with no value, such as `headers:` | The field is left out |
| A list with nothing under it, such as `include:` | The field is left out, with a warning |
| A key that is given twice | The last value counts, with a warning |
| A `kind` that is given twice | An error, since a `---` is missing |
| A field that the hub does not know | An error |
";

/// Every field of both resources, as Markdown.
pub fn reference() -> String {
    let mut page = String::from(PREFACE);
    for definition in super::definitions() {
        let root = &definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        page += &format!("\n## {}\n\n{}\n\n", line(&definition["spec"]["names"]["kind"]), line(&root["description"]));
        page += "| Field | Type | Meaning |\n|---|---|---|\n";
        for part in ["spec", "status"] {
            rows(&mut page, part, &root["properties"][part]);
        }
    }
    page
}

/// Adds a table row for each field under `path`, and for the fields under those.
fn rows(page: &mut String, path: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"].as_array().is_some_and(|names| names.iter().any(|other| other == name));
        let required = if is_required { ", required" } else { "" };
        *page += &format!("| `{path}.{name}` | {}{required} | {} |\n", kind(field), line(&field["description"]));
        rows(page, &format!("{path}.{name}"), field);
        // The fields of a condition are Kubernetes' own.
        if name != "conditions" {
            rows(page, &format!("{path}.{name}[]"), &field["items"]);
        }
    }
}

/// A field's type, as the page names it.
fn kind(field: &Value) -> String {
    if let Some(values) = field["enum"].as_array() {
        return values.iter().filter_map(Value::as_str).map(|v| format!("`{v}`")).collect::<Vec<_>>().join(", ");
    }
    match field["type"].as_str() {
        Some("array") => format!("list of {}", kind(&field["items"])),
        Some(kind) => kind.into(),
        None if field["x-kubernetes-int-or-string"] == true => "size".into(),
        None if field["pattern"].is_null() => "any JSON".into(),
        None => "time span".into(),
    }
}

/// A description on one line.
fn line(text: &Value) -> String {
    text.as_str().unwrap_or_default().replace('\n', " ")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_committed_page_is_current() {
        let committed = include_str!("../../../docs/reference/resources.md");
        assert!(committed == super::reference(), "run `waystation crds --reference > docs/reference/resources.md`");
    }
}
