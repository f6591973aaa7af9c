//! Parses a file into one tree for each document.
//!
//! The parser follows YAML 1.2, and kubectl follows YAML 1.1, in which an unquoted `no` is a boolean and `010` is
//! eight. The tree keeps both readings of such a value, since only the field's type can decide between them.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, EnumAccess, Error, IgnoredAny, MapAccess, SeqAccess};
use serde::de::{VariantAccess, Visitor};
use serde_json::Value;
use waystation_routing::text::{Decoded, decode};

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
    /// Unquoted `text` that kubectl takes for a boolean or a number.
    Ambiguous {
        text: String,
        to_kubectl: Value,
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
    /// The unquoted keys that kubectl would rename, each with the boolean or number that it reads.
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
    let reader = NodeReader { source: &source };
    if let Some(documents) = json_documents(reader) {
        return Ok(documents);
    }
    let documents = serde_yaml::Deserializer::from_str(&source).map(|document| reader.deserialize(document));
    Ok(documents.collect::<Result<_, _>>()?)
}

/// Returns `None` unless the whole text is JSON. YAML can start with a brace too.
fn json_documents(reader: NodeReader<'_>) -> Option<Vec<Node>> {
    if !reader.source.trim_start().starts_with('{') {
        return None;
    }
    let mut parser = serde_json::Deserializer::from_str(reader.source);
    let mut documents = Vec::new();
    while parser.end().is_err() {
        documents.push(reader.deserialize(&mut parser).ok()?);
    }
    Some(documents)
}

/// Builds a [`Node`] from either parser.
#[derive(Clone, Copy)]
struct NodeReader<'a> {
    source: &'a str,
}

impl NodeReader<'_> {
    /// Whether a string that the parser has lent from the source stands there without quotes. Serde has no other way
    /// to tell.
    fn is_unquoted(self, lent: &str) -> bool {
        let start = lent.as_ptr().addr().wrapping_sub(self.source.as_ptr().addr());
        let after = self.source.get(start..).and_then(|rest| rest.get(lent.len()..));
        after.is_some_and(|after| !after.starts_with(['"', '\'']))
    }
}

impl<'de> DeserializeSeed<'de> for NodeReader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Node, D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for NodeReader<'_> {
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

    fn visit_f64<E>(self, number: f64) -> Result<Node, E> {
        Ok(Node::Scalar(json_number(number)))
    }

    fn visit_str<E>(self, text: &str) -> Result<Node, E> {
        Ok(Node::Scalar(text.into()))
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Node, E> {
        Ok(match yaml_1_1_value(text).filter(|_| self.is_unquoted(text)) {
            Some(to_kubectl) => Node::Ambiguous { text: text.into(), to_kubectl },
            None => Node::Scalar(text.into()),
        })
    }

    /// A value with a tag of its own, such as `!foo bar`. kubectl ignores the tag.
    fn visit_enum<A: EnumAccess<'de>>(self, tagged: A) -> Result<Node, A::Error> {
        let (IgnoredAny, value) = tagged.variant()?;
        value.newtype_variant_seed(self)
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
        while let Some(Key { text: key, to_kubectl }) = map.next_key_seed(KeyReader(self))? {
            mapping.ambiguous_keys.extend(to_kubectl.map(|reading| (key.clone(), reading)));
            let value = map.next_value_seed(self)?;
            if key == MERGE_KEY {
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

/// A mapping's key, and what kubectl reads in its place if that is something else.
struct Key {
    text: String,
    to_kubectl: Option<Value>,
}

struct KeyReader<'a>(NodeReader<'a>);

impl<'de> DeserializeSeed<'de> for KeyReader<'_> {
    type Value = Key;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Key, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'de> Visitor<'de> for KeyReader<'_> {
    type Value = Key;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Key, E> {
        Ok(Key { text: text.into(), to_kubectl: None })
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Key, E> {
        let is_renamed = |reading: &Value| self.0.is_unquoted(text) && reading.to_string().as_str() != text;
        Ok(Key { text: text.into(), to_kubectl: yaml_1_1_value(text).filter(is_renamed) })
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

/// kubectl sends `32.0` and `1e3` as integers, so they are valid in a field that needs one.
fn json_number(number: f64) -> Value {
    let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    if is_whole { (number as i64).into() } else { number.into() }
}

/// The boolean or number that kubectl makes of unquoted text, where YAML 1.2 sees a string.
fn yaml_1_1_value(text: &str) -> Option<Value> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "").to_ascii_lowercase();
            let float = || digits.parse::<f64>().ok().filter(|number| number.is_finite()).map(json_number);
            yaml_1_1_integer(&digits).map(Value::from).or_else(float)
        }
        _ => None,
    }
}

fn yaml_1_1_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = [(16, "0x"), (8, "0o"), (2, "0b"), (8, "0"), (10, "")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))?;
    let magnitude = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}
