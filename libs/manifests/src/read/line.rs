//! Finds the line of a field. The parser tells a place only in an error, so the file is read up to the field, and
//! an error is raised there.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use waystation_routing::text::decode;

/// The line of a field such as `spec.cases[2].expect`, or else of its nearest parent that is there. Documents and lines
/// are numbered from 1.
pub fn line_of(file: &[u8], document: usize, field: &str) -> Option<usize> {
    let text = decode(file).text;
    let parser = serde_yaml::Deserializer::from_str(&text).nth(document.checked_sub(1)?)?;
    Some(Seek(field).deserialize(parser).err()?.location()?.line())
}

/// What is left of the field's path. Any scalar is an error for it, and so is the end of a list or a mapping.
struct Seek<'a>(&'a str);

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list or a mapping")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        if let Some((position, rest)) = self.0.strip_prefix('[').and_then(|path| path.split_once(']')) {
            for _ in 0..position.parse().unwrap_or(0) {
                list.next_element::<IgnoredAny>()?;
            }
            list.next_element_seed(Seek(rest))?;
        }
        Err(A::Error::custom("here"))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let path = self.0.strip_prefix('.').unwrap_or(self.0);
        while let Some(rest) = map.next_key_seed(Key(path))? {
            match rest {
                Some(rest) => map.next_value_seed(Seek(rest))?,
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Err(A::Error::custom("here"))
    }
}

/// Reads a key, and gives what follows it in the path if it is the path's first step. The last step is an error.
struct Key<'a>(&'a str);

impl<'de, 'a> DeserializeSeed<'de> for Key<'a> {
    type Value = Option<&'a str>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for Key<'a> {
    type Value = Option<&'a str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<Self::Value, E> {
        match self.0.strip_prefix(key) {
            Some("") => Err(E::custom("here")),
            rest => Ok(rest.filter(|rest| rest.starts_with(['.', '[']))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_or_else_its_parent() {
        let file = "a: 1\n---\n# note\nspec:\n  case: 0\n  cases:\n    - name: x\n    - name: y\n      expect:\n        \
                    ids:\n          - p\n          - q\n        team/a.b: {url: 1}\n";
        for file in [file.to_owned(), format!("\u{feff}{}", file.replace('\n', "\r\n"))] {
            let line = |field| line_of(file.as_bytes(), 2, field).unwrap();
            assert_eq!(line("spec.cases[1].expect"), 9);
            assert_eq!(line("spec.cases[1].expect.ids[1]"), 12);
            assert_eq!(line("spec.cases[1].expect.team/a.b.url"), 13);
            assert_eq!(line("spec.cases[0].expect"), 7);
            assert_eq!(line("spec.cases[1]"), 8);
        }
    }
}
