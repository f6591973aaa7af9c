//! Resources read from YAML or JSON files, as kubectl and the API server read them.
//!
//! `syntax` parses a file into trees. This file picks the hub's resources out of them. `interpret` turns each into the
//! JSON that the API server would store, and [`waystation_crds::content`] reads the spec from that.

mod interpret;
mod line;
mod syntax;
#[cfg(test)]
mod tests;

use std::fmt;

use interpret::{Interpreted, Kind};
pub use line::line_of;
use serde_json::Value;
use syntax::Node;
use waystation_crds::content::{SecretData, secret, spec};
use waystation_crds::resource::{API_VERSION, DestinationSpec, RouteTestSpec, SettingsSpec};
use waystation_crds::{Invalid, require};

/// The lists that may hold the hub's resources.
const LIST_KINDS: [&str; 4] = ["List", "DestinationList", "DispatchSettingsList", "SecretList"];

/// A Kustomization needs no `kind`. One without it is recognised by any of these fields.
const KUSTOMIZATION_FIELDS: [&str; 8] = [
    "resources",
    "bases",
    "components",
    "patches",
    "patchesStrategicMerge",
    "configMapGenerator",
    "secretGenerator",
    "helmCharts",
];

/// A resource of a kind that the hub reads. One whose content is wrong still has a name, so that it is not taken
/// for removed.
pub struct Manifest {
    /// The resource's namespace, which is `default` if it names none.
    pub namespace: String,
    /// The resource's name.
    pub name: String,
    /// The number of its document in the file, from 1.
    pub document: usize,
    /// What the resource holds.
    pub content: Content,
    /// What is valid and probably not meant, such as an `include:` whose entries are all commented out.
    pub warnings: Vec<Invalid>,
}

/// What a resource holds, or why that cannot be read.
pub enum Content {
    /// The spec of a `DispatchSettings`.
    Settings(Box<Result<SettingsSpec, Invalid>>),
    /// The spec of a `Destination`.
    Destination(Box<Result<DestinationSpec, Invalid>>),
    /// The spec of a `RouteTest`.
    RouteTest(Result<RouteTestSpec, Invalid>),
    /// The entries of a `Secret`.
    Secret(Result<SecretData, Invalid>),
}

impl Manifest {
    /// The resource's `kind`.
    pub fn kind(&self) -> &'static str {
        match self.content {
            Content::Settings(_) => "DispatchSettings",
            Content::Destination(_) => "Destination",
            Content::RouteTest(_) => "RouteTest",
            Content::Secret(_) => "Secret",
        }
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind(), self.name)
    }
}

/// Reads one file. Kinds that belong to others, such as a Service, are passed over. The error is a sentence for the
/// user, and means that the file as a whole cannot be used.
pub fn parse(bytes: &[u8]) -> Result<Vec<Manifest>, String> {
    let documents = syntax::parse(bytes).map_err(|error| error.to_string())?;
    let mut manifests = Vec::new();
    for (number, document) in (1..).zip(&documents) {
        read(document, number, None, &mut manifests).map_err(|invalid| format!("document {number}: {invalid}"))?;
    }
    Ok(manifests)
}

/// A resource's `apiVersion` and `kind`.
#[derive(Clone, Copy)]
struct TypeName<'a> {
    version: &'a str,
    kind: &'a str,
}

/// Adds the resources in `document` to `manifests`. The items of a list such as `SecretList` need not repeat their
/// type, which is then `implied`.
fn read(
    document: &Node,
    number: usize,
    implied: Option<TypeName<'_>>,
    manifests: &mut Vec<Manifest>,
) -> Result<(), Invalid> {
    if document.is_null() || is_kustomization(document) {
        return Ok(());
    }
    // kubectl would keep the second resource and drop the first without a word.
    require(!document.repeats("kind"), "kind", "is given twice: put a line with `---` between two resources")?;
    let kind = document.text_at("kind").or(implied.map(|name| name.kind));
    let kind = kind.ok_or_else(|| Invalid::new("kind", "is required"))?;
    let version = document.text_at("apiVersion").or(implied.map(|name| name.version));
    if LIST_KINDS.contains(&kind) {
        let item_kind = kind.strip_suffix("List").filter(|item_kind| !item_kind.is_empty());
        let implied = version.zip(item_kind).map(|(version, kind)| TypeName { version, kind });
        // A list that passed for an empty one would remove its Destinations.
        let is_list = |items: &Node| items.is_null() || matches!(items, Node::List(_));
        require(document.get("items").is_some_and(is_list), "items", "must be a list")?;
        require(!document.repeats("items"), "items", "is given twice")?;
        for item in document.list_at("items") {
            read(item, number, implied, manifests)?;
        }
        return Ok(());
    }
    let version = version.ok_or_else(|| Invalid::new("apiVersion", "is required"))?;
    if let Some(kind) = own_kind(TypeName { version, kind })? {
        manifests.push(manifest(document, number, kind)?);
    }
    Ok(())
}

fn is_kustomization(document: &Node) -> bool {
    match document.text_at("kind") {
        Some(kind) => kind == "Kustomization",
        None => {
            document.get("metadata").is_none() && KUSTOMIZATION_FIELDS.iter().any(|key| document.get(key).is_some())
        }
    }
}

/// Which of the hub's kinds a resource is of, if any. A near miss is an error, so that a typo removes nothing.
fn own_kind(TypeName { version, kind }: TypeName<'_>) -> Result<Option<Kind>, Invalid> {
    match (version, kind) {
        ("v1", "Secret") => Ok(Some(Kind::Secret)),
        (API_VERSION, "Destination") => Ok(Some(Kind::Destination)),
        (API_VERSION, "DispatchSettings") => Ok(Some(Kind::Settings)),
        (API_VERSION, "RouteTest") => Ok(Some(Kind::RouteTest)),
        (API_VERSION, _) => {
            Err(Invalid::new("kind", format!("{kind:?} is not Destination, DispatchSettings or RouteTest")))
        }
        _ if version.starts_with("waystation") || ["Destination", "DispatchSettings", "RouteTest"].contains(&kind) => {
            Err(Invalid::new("apiVersion", format!("is {version:?}, and must be {API_VERSION}")))
        }
        _ => Ok(None),
    }
}

fn manifest(document: &Node, number: usize, kind: Kind) -> Result<Manifest, Invalid> {
    let Interpreted { document, warnings, ambiguity } = interpret::interpret(document, kind);
    let name = match &document["metadata"]["name"] {
        Value::String(name) => name.clone(),
        Value::Null => return Err(Invalid::new("metadata.name", "is required")),
        _ => return Err(Invalid::new("metadata.name", "must be text: put the value in quotes")),
    };
    let cause = format_args!("{name:?} must be lower-case letters, digits, `-` and `.`; spec.id may be any text");
    require(name.len() <= 253 && name.split('.').all(is_dns_label), "metadata.name", cause)?;
    let namespace = &document["metadata"]["namespace"];
    require(
        namespace.is_null() || namespace.is_string(),
        "metadata.namespace",
        "must be text: put the value in quotes",
    )?;
    let namespace = namespace.as_str().filter(|given| !given.is_empty()).unwrap_or("default");
    require(is_dns_label(namespace), "metadata.namespace", "must be lower-case letters, digits and `-`")?;
    let unambiguous = ambiguity.map_or(Ok(&document), Err);
    let content = match kind {
        Kind::RouteTest => Content::RouteTest(unambiguous.and_then(spec)),
        Kind::Secret => Content::Secret(unambiguous.and_then(secret)),
        Kind::Destination => Content::Destination(Box::new(unambiguous.and_then(spec))),
        Kind::Settings => Content::Settings(Box::new(unambiguous.and_then(spec))),
    };
    Ok(Manifest { namespace: namespace.into(), name, document: number, content, warnings })
}

fn is_dns_label(label: &str) -> bool {
    !label.is_empty()
        && label.trim_matches('-') == label
        && label.chars().all(|character| matches!(character, 'a'..='z' | '0'..='9' | '-'))
}
