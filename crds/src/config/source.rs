//! Validates field sources.

use waystation_routing::{Expression, Path, Source};

use crate::Invalid;
use crate::invalid::{compile_each, require};
use crate::resource::{BuiltInField, FieldSource};

const MAX_SOURCES: usize = 8;

/// Compiles the sources of an ordering key or an idempotency key.
pub(super) fn key_sources(field: &str, specs: &[FieldSource]) -> Result<Vec<Source>, Invalid> {
    compile_each(field, specs, MAX_SOURCES, source)
}

/// Compiles the sources of the company or the application, which cannot be defined by themselves.
pub(super) fn id_sources(field: &str, specs: &[FieldSource]) -> Result<Vec<Source>, Invalid> {
    compile_each(field, specs, MAX_SOURCES, |spec| {
        require(spec.field.is_none(), "field", "cannot be a source of company or application")?;
        let source = source(spec)?;
        require(!source.reads_ids(), "cel", "cannot read company or application, since it is a source of one")?;
        Ok(source)
    })
}

pub(super) fn source(spec: &FieldSource) -> Result<Source, Invalid> {
    let FieldSource { header, query, json, form, xml, cel, field } = spec;
    for (name, text) in [("header", header), ("query", query), ("json", json), ("form", form), ("xml", xml)] {
        let Some(text) = text else { continue };
        require(text.chars().count() <= 256, name, "may have 256 characters")?;
        // The empty JSON pointer stands for the whole document.
        require(name == "json" || !text.is_empty(), name, "must not be empty")?;
    }
    let pointer = json.as_deref().map(json_pointer).transpose()?;
    match (header, query, form, pointer, xml, cel, field) {
        (Some(name), None, None, None, None, None, None) => match name.parse() {
            Ok(name) => Ok(Source::Header(name)),
            Err(_) => Err(Invalid::new("header", format!("{name:?} is not a header name"))),
        },
        (None, Some(name), None, None, None, None, None) => Ok(Source::Query(name.clone())),
        (None, None, Some(name), pointer, None, None, None) => Ok(Source::Form { field: name.clone(), pointer }),
        (None, None, None, Some(pointer), None, None, None) => Ok(Source::Json(pointer)),
        (None, None, None, None, Some(path), None, None) => element_path(path).map(Source::Xml),
        (None, None, None, None, None, Some(text), None) => expression(text),
        (None, None, None, None, None, None, Some(BuiltInField::Company)) => Ok(Source::Company),
        (None, None, None, None, None, None, Some(BuiltInField::Application)) => Ok(Source::Application),
        _ => Err(Invalid::new(
            "",
            "give exactly one of header, query, json, form, xml, cel and field, or form with json",
        )),
    }
}

fn expression(text: &str) -> Result<Source, Invalid> {
    let expression = Expression::compile(text).map_err(|error| Invalid::new("cel", error))?;
    expression.flaw_as_source().map_or(Ok(Source::Cel(expression)), |flaw| Err(Invalid::new("cel", flaw)))
}

fn json_pointer(text: &str) -> Result<Path, Invalid> {
    let cause = format_args!("{text:?} is not a JSON pointer, which starts with /, as in /app/id");
    require(text.is_empty() || text.starts_with('/'), "json", cause)?;
    Ok(Path::from_json_pointer(text))
}

fn element_path(text: &str) -> Result<Path, Invalid> {
    let path = Path::from_element_names(text);
    let is_local_name = |name: &String| !name.is_empty() && !name.contains([':', '@', '[', '*', ' ']);
    let cause = format_args!("{text:?} is not a path of local names, such as Order/Id");
    require(path.steps().iter().all(is_local_name), "xml", cause)?;
    Ok(path)
}
