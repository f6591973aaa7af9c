//! Parses a file into one tree for each document.
//!
//! The parser does not say whether a string stood in quotes. Where that matters to kubectl, the tree keeps both
//! readings, and the field's type decides between them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{
    DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess, VariantAccess, Visitor,
};
use serde_json::Value;
use waystation_routing::text::{Decoded, decode};

use crate::kubectl::{json_number, unquoted_reading};

/// The key that merges other mappings into its own.
const MERGE_KEY: &str = "<<";

/// Why a file cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub(super) enum SyntaxError {
    #[error("line {line} is not valid {encoding}: save the file as UTF-8")]
    Encoding { line: usize, encoding: &'static str },
    #[error("not valid YAML: {0}")]
    Yaml(#[from] serde_yaml::Error),
}

/// A value in a document.
pub(super) enum Node {
    /// A null, boolean, number or string that both versions of YAML read alike.
    Scalar(Value),
    /// `text` that kubectl takes for a boolean or a number, unless it stands in quotes.
    Ambiguous {
        text: String,
        unquoted: Value,
    },
    List(Vec<Node>),
    Mapping(Mapping),
}

#[derive(Default)]
pub(super) struct Mapping {
    pub entries: BTreeMap<String, Node>,
    /// The keys that were given more than once. As in kubectl, the last value counts.
    pub repeated: Vec<String>,
    /// The keys that a later `<<` gives as well. They keep their own values, and kubectl takes the merged ones.
    pub merged_over: Vec<String>,
    /// The keys that kubectl renames unless they stand in quotes, each with the boolean or number that it reads.
    pub ambiguous_keys: Vec<(String, Value)>,
}

impl Node {
    pub(super) fn is_null(&self) -> bool {
        matches!(self, Self::Scalar(Value::Null))
    }

    pub(super) fn get(&self, key: &str) -> Option<&Self> {
        match self {
            Self::Mapping(mapping) => mapping.entries.get(key),
            _ => None,
        }
    }

    pub(super) fn text_at(&self, key: &str) -> Option<&str> {
        match self.get(key)? {
            Self::Scalar(Value::String(text)) | Self::Ambiguous { text, .. } => Some(text),
            _ => None,
        }
    }

    pub(super) fn list_at(&self, key: &str) -> &[Self] {
        match self.get(key) {
            Some(Self::List(items)) => items,
            _ => &[],
        }
    }

    pub(super) fn repeats(&self, key: &str) -> bool {
        matches!(self, Self::Mapping(mapping) if mapping.repeated.iter().any(|repeated| repeated == key))
    }
}

/// Parses YAML documents with `---` between them, or JSON documents one after another.
pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Node>, SyntaxError> {
    let Decoded { text, malformed_in } = decode(bytes);
    if let Some(encoding) = malformed_in {
        let line = text.lines().take_while(|line| !line.contains(char::REPLACEMENT_CHARACTER)).count() + 1;
        return Err(SyntaxError::Encoding { line, encoding });
    }
    // Files that were joined with `cat` keep their byte order marks.
    let source = text.replace("\n\u{feff}", "\n");
    if let Some(documents) = json_documents(&source) {
        return Ok(documents);
    }
    let documents = serde_yaml::Deserializer::from_str(&source).map(|document| NodeReader::Yaml.deserialize(document));
    Ok(documents.collect::<Result<_, _>>()?)
}

/// Returns `None` unless the whole text is JSON. YAML can start with a brace too.
fn json_documents(source: &str) -> Option<Vec<Node>> {
    if !source.trim_start().starts_with('{') {
        return None;
    }
    let mut parser = serde_json::Deserializer::from_str(source);
    let mut documents = Vec::new();
    while parser.end().is_err() {
        documents.push(NodeReader::Json.deserialize(&mut parser).ok()?);
    }
    Some(documents)
}

/// Builds a [`Node`] from either parser. The libraries' own trees would refuse or hide a key that is given twice.
#[derive(Clone, Copy, PartialEq)]
enum NodeReader {
    Json,
    Yaml,
}

impl<'de> DeserializeSeed<'de> for NodeReader {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Node, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for NodeReader {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Node, E> {
        Ok(Node::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, truth: bool) -> Result<Node, E> {
        Ok(Node::Scalar(truth.into()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Node, E> {
        Ok(Node::Scalar(number.into()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Node, E> {
        Ok(Node::Scalar(number.into()))
    }

    fn visit_i128<E>(self, number: i128) -> Result<Node, E> {
        Ok(Node::Scalar(json_number(number as f64)))
    }

    fn visit_u128<E>(self, number: u128) -> Result<Node, E> {
        Ok(Node::Scalar(json_number(number as f64)))
    }

    fn visit_f64<E: serde::de::Error>(self, number: f64) -> Result<Node, E> {
        // JSON would have null for it, which stands for a field that is left out.
        if !number.is_finite() {
            return Err(E::custom("a number must be finite"));
        }
        Ok(Node::Scalar(json_number(number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(match unquoted_reading(text) {
            Some(unquoted) if self == Self::Yaml => Node::Ambiguous { text: text.into(), unquoted },
            _ => Node::Scalar(text.into()),
        })
    }

    /// A value with a tag of its own, such as `!text no`. kubectl drops the tag, and reads the string as it stands.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Node, A::Error> {
        let (IgnoredAny, value) = tagged.variant()?;
        Ok(match value.newtype_variant_seed(self)? {
            Node::Ambiguous { text, .. } => Node::Scalar(text.into()),
            other => other,
        })
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(self)? {
            items.push(item);
        }
        Ok(Node::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut mapping = Mapping::default();
        let mut merged = BTreeMap::new();
        while let Some(key) = map.next_key::<String>()? {
            if self == Self::Yaml {
                mapping.ambiguous_keys.extend(unquoted_reading(&key).map(|reading| (key.clone(), reading)));
            }
            let value = map.next_value_seed(self)?;
            if self == Self::Yaml && key == MERGE_KEY {
                merge(value, &mut merged).map_err(A::Error::custom)?;
                mapping.merged_over = merged.keys().filter(|key| mapping.entries.contains_key(*key)).cloned().collect();
            } else if mapping.entries.insert(key.clone(), value).is_some() {
                mapping.repeated.push(key);
            }
        }
        for (key, value) in merged {
            mapping.entries.entry(key).or_insert(value);
        }
        Ok(Node::Mapping(mapping))
    }
}

/// Adds the entries that a `<<` gives to `merged`. Of several mappings with the same key, the first counts.
fn merge(given: Node, merged: &mut BTreeMap<String, Node>) -> Result<(), &'static str> {
    let sources = match given {
        Node::List(sources) => sources,
        single => vec![single],
    };
    for source in sources {
        let Node::Mapping(source) = source else { return Err("`<<` needs a mapping, or a list of mappings") };
        for (key, value) in source.entries {
            merged.entry(key).or_insert(value);
        }
    }
    Ok(())
}
