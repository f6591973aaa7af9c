//! Values at JSON pointers, found without building the document in memory.

use std::fmt;

use serde::de::{Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::body::DEEPEST;
use super::source::Path;

/// The values at `pointers`, in order. A text that is not JSON has none.
pub(super) fn extract(text: &str, pointers: &[Path]) -> Vec<Option<String>> {
    let mut found = vec![None; pointers.len()];
    let wanted = pointers.iter().map(Vec::as_slice).enumerate().collect();
    if measure(text).is_none() || descend(text, wanted, &mut found).is_err() {
        found.fill(None);
    }
    found
}

pub(super) struct Shape {
    /// About how many values the document has.
    pub values: usize,
    /// The length of its longest list or object.
    pub widest: usize,
}

/// Sizes up a document without parsing it. `None` if it cannot be JSON, or nests too deeply.
pub(super) fn measure(text: &str) -> Option<Shape> {
    if !text.trim_start().starts_with(|c: char| c.is_ascii_digit() || "{[\"-tfn".contains(c)) {
        return None;
    }
    let (mut shape, mut open, mut in_string) = (Shape { values: 1, widest: 0 }, Vec::new(), false);
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'{' | b'[' if open.len() == DEEPEST => return None,
            b'{' | b'[' => {
                open.push(1);
                shape.values += 1;
            }
            b',' => {
                *open.last_mut()? += 1;
                shape.values += 1;
            }
            b'}' | b']' => shape.widest = shape.widest.max(open.pop()?),
            _ => {}
        }
    }
    Some(shape)
}

/// For each pointer still of interest: its place in the result, and its remaining steps.
type Wanted<'a> = Vec<(usize, &'a [String])>;

fn descend(text: &str, wanted: Wanted<'_>, found: &mut [Option<String>]) -> serde_json::Result<()> {
    let text = text.trim();
    if text.starts_with(['{', '[']) {
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.deserialize_any(Container { wanted, found })?;
        return parser.end();
    }
    // Numbers stay as written, so that none is rounded.
    let value = match serde_json::from_str::<&RawValue>(text)?.get() {
        "null" => None,
        quoted if quoted.starts_with('"') => serde_json::from_str(quoted).ok(),
        bare => Some(bare.to_owned()),
    };
    for (slot, _) in wanted.iter().filter(|(_, steps)| steps.is_empty()) {
        found[*slot].clone_from(&value);
    }
    Ok(())
}

struct Container<'a> {
    wanted: Wanted<'a>,
    found: &'a mut [Option<String>],
}

impl<'a> Container<'a> {
    fn below(&self, is_step: impl Fn(&str) -> bool) -> Wanted<'a> {
        let step_into = |&(slot, steps): &(usize, &'a [String])| {
            steps.split_first().filter(|(first, _)| is_step(first)).map(|(_, rest)| (slot, rest))
        };
        self.wanted.iter().filter_map(step_into).collect()
    }
}

impl<'de> Visitor<'de> for Container<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            let wanted = self.below(|step| step == key);
            if wanted.is_empty() {
                map.next_value::<IgnoredAny>()?;
            } else {
                descend(map.next_value::<&RawValue>()?.get(), wanted, self.found).map_err(serde::de::Error::custom)?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let mut index = 0_usize;
        while let Some(element) = list.next_element::<&RawValue>()? {
            let wanted = self.below(|step| step.parse() == Ok(index));
            if !wanted.is_empty() {
                descend(element.get(), wanted, self.found).map_err(serde::de::Error::custom)?;
            }
            index += 1;
        }
        Ok(())
    }
}
