//! Values at JSON pointers, found without building the document in memory.

use std::fmt;

use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::Unreadable;
use super::document::{scalar_text, unquote};
use super::limits::MAX_DEPTH;
use crate::field_path::Path;

/// What is at one pointer.
type Slot = Option<Result<String, Unreadable>>;

/// The values at `pointers`, in order.
pub(crate) fn extract(text: &str, pointers: &[Path]) -> Result<Vec<Slot>, Unreadable> {
    if !starts_like_json(text) {
        return Err(Unreadable::NotJson);
    }
    if nests_too_deeply(text) {
        return Err(Unreadable::TooDeep);
    }
    let mut found = vec![None; pointers.len()];
    let wanted = pointers.iter().enumerate().map(|(slot, pointer)| Wanted { slot, steps: pointer.steps() }).collect();
    descend(text, wanted, &mut found).or(Err(Unreadable::NotJson))?;
    Ok(found)
}

fn starts_like_json(text: &str) -> bool {
    text.trim_start().starts_with(|first: char| first.is_ascii_digit() || "{[\"-tfn".contains(first))
}

fn nests_too_deeply(text: &str) -> bool {
    let mut depth = 0_usize;
    let mut in_string = false;
    let mut bytes = text.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            _ if in_string => {}
            b'{' | b'[' if depth == MAX_DEPTH => return true,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// A pointer that leads into the value that is being read.
struct Wanted<'a> {
    /// The pointer's position in the result.
    slot: usize,
    /// The steps that remain.
    steps: &'a [String],
}

/// Fills the slots of the `wanted` pointers from the JSON value in `text`.
fn descend(text: &str, wanted: Vec<Wanted<'_>>, found: &mut [Slot]) -> serde_json::Result<()> {
    let text = text.trim();
    if text.starts_with(['{', '[']) {
        let mut parser = serde_json::Deserializer::from_str(text);
        parser.deserialize_any(Container { wanted, found })?;
        return parser.end();
    }
    let value = match serde_json::from_str::<&RawValue>(text)?.get() {
        "null" => None,
        written => Some(scalar_text(written).map(String::from)),
    };
    for pointer in wanted.iter().filter(|pointer| pointer.steps.is_empty()) {
        found[pointer.slot].clone_from(&value);
    }
    Ok(())
}

/// Visits an object or a list, and descends only where some pointer leads.
struct Container<'a> {
    wanted: Vec<Wanted<'a>>,
    found: &'a mut [Slot],
}

impl<'a> Container<'a> {
    /// The pointers that lead on into one member or element, which `is_step` recognises.
    fn below(&self, is_step: impl Fn(&str) -> bool) -> Vec<Wanted<'a>> {
        let step_into = |pointer: &Wanted<'a>| {
            let (first, steps) = pointer.steps.split_first()?;
            is_step(first).then_some(Wanted { slot: pointer.slot, steps })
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
        while let Some(key) = map.next_key::<&RawValue>()? {
            let key = unquote(key.get());
            let wanted = self.below(|step| key.as_deref() == Ok(step));
            if wanted.is_empty() {
                map.next_value::<IgnoredAny>()?;
            } else {
                descend(map.next_value::<&RawValue>()?.get(), wanted, self.found).map_err(Error::custom)?;
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        let mut index = 0_usize;
        while let Some(element) = list.next_element::<&RawValue>()? {
            let wanted = self.below(|step| step.parse() == Ok(index));
            if !wanted.is_empty() {
                descend(element.get(), wanted, self.found).map_err(Error::custom)?;
            }
            index += 1;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pointer_into_an_odd_object_costs_no_other_its_value() {
        let pointers = ["/id", "/odd/0/a"].map(Path::from_json_pointer);
        let found = extract(r#"{"\ud83d": 0, "odd": [{"\ud83d": 1}], "id": 7}"#, &pointers);
        assert_eq!(found.unwrap(), [Some(Ok("7".into())), None]);
    }
}
