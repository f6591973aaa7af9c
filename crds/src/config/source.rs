//! Validated field sources.

use http::HeaderName;

use crate::Invalid;
use crate::invalid::require;
use crate::resource::{BuiltInField, FieldSource};

/// The steps of a JSON pointer, or the names at the end of an element's path.
pub(crate) type Path = Vec<String>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Source {
    Header(HeaderName),
    Query(String),
    Json(Path),
    Form(String, Option<Path>),
    Xml(Path),
    Field(BuiltInField),
}

impl Source {
    pub(crate) fn compile(spec: &FieldSource) -> Result<Self, Invalid> {
        let FieldSource { header, query, json, form, xml, field } = spec;
        for (name, text) in [("header", header), ("query", query), ("json", json), ("form", form), ("xml", xml)] {
            let Some(text) = text else { continue };
            require(text.chars().count() <= 256, name, "may have 256 characters")?;
            require(name == "json" || !text.is_empty(), name, "must not be empty")?;
        }
        if let Some(pointer) = json {
            let cause = format_args!("{pointer:?} is not a JSON pointer, which starts with /, as in /app/id");
            require(pointer.is_empty() || pointer.starts_with('/'), "json", cause)?;
        }
        match (header, query, form, json, xml, field) {
            (Some(name), None, None, None, None, None) => name
                .parse()
                .map(Self::Header)
                .map_err(|_| Invalid::new("header", format!("{name:?} is not a header name"))),
            (None, Some(name), None, None, None, None) => Ok(Self::Query(name.clone())),
            (None, None, Some(name), json, None, None) => Ok(Self::Form(name.clone(), json.as_deref().map(pointer))),
            (None, None, None, Some(json), None, None) => Ok(Self::Json(pointer(json))),
            (None, None, None, None, Some(path), None) => {
                let names = element_path(path);
                let plain = names.iter().all(|name| !name.is_empty() && !name.contains([':', '@', '[', '*', ' ']));
                require(plain, "xml", format_args!("{path:?} is not a path of local names, such as Order/Id"))?;
                Ok(Self::Xml(names))
            }
            (None, None, None, None, None, Some(field)) => Ok(Self::Field(*field)),
            _ => {
                Err(Invalid::new("", "give exactly one of header, query, json, form, xml and field, or form with json"))
            }
        }
    }

    /// Compiles a source of the company or the application, which cannot be defined by themselves.
    pub(crate) fn compile_for_id(spec: &FieldSource) -> Result<Self, Invalid> {
        require(spec.field.is_none(), "field", "cannot be a source of company or application")?;
        Self::compile(spec)
    }

    /// The places where PreEmptive Analytics clients put an id.
    pub(crate) fn built_in(header: &'static str, json: &str, xml: &str) -> Vec<Self> {
        vec![
            Self::Header(HeaderName::from_static(header)),
            Self::Json(pointer(json)),
            Self::Form("data".into(), Some(pointer(json))),
            Self::Xml(element_path(xml)),
        ]
    }
}

fn pointer(text: &str) -> Path {
    text.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~")).collect()
}

fn element_path(text: &str) -> Path {
    text.trim_start_matches('/').split('/').map(String::from).collect()
}
