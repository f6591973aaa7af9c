//! Destination ids.

use std::fmt;

const MAX_CHARACTERS: usize = 127;
const MAX_BYTES: usize = 241;

/// A destination's id. It is shown as written, and compared without regard to case.
#[derive(Clone, Debug)]
pub struct DestinationId {
    written: String,
    folded: String,
}

/// Why a text is no id. Each message reads on from the name of the field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum IdError {
    /// It has nothing but white space.
    #[error("must not be empty")]
    Empty,
    /// It starts as the hub's own names do.
    #[error("must not start with `_`")]
    Reserved,
    /// It has this many characters.
    #[error("has {0} characters, and may have {MAX_CHARACTERS}")]
    TooManyCharacters(usize),
    /// It takes this many bytes.
    #[error("takes {0} bytes in UTF-8, and may take {MAX_BYTES}")]
    TooManyBytes(usize),
    /// It has a character that a terminal would act on.
    #[error("must not contain control characters")]
    ControlCharacter,
}

impl DestinationId {
    /// Validates an id.
    pub fn new(written: &str) -> Result<Self, IdError> {
        let characters = written.chars().count();
        if written.trim().is_empty() {
            Err(IdError::Empty)
        } else if written.starts_with('_') {
            Err(IdError::Reserved)
        } else if characters > MAX_CHARACTERS {
            Err(IdError::TooManyCharacters(characters))
        } else if written.len() > MAX_BYTES {
            Err(IdError::TooManyBytes(written.len()))
        } else if written.chars().any(char::is_control) {
            Err(IdError::ControlCharacter)
        } else {
            Ok(Self { written: written.into(), folded: written.chars().map(fold).collect() })
        }
    }

    /// The id that a tenant's Destination gets when it asks for this one.
    pub fn within(&self, namespace: &str) -> Result<Self, IdError> {
        Self::new(&format!("{namespace}/{}", self.written))
    }

    /// The id as it was written.
    pub fn as_str(&self) -> &str {
        &self.written
    }

    /// The form that all spellings of this id share. Stream names derive from it, so it must never change.
    pub fn folded(&self) -> &str {
        &self.folded
    }

    /// A name of at most `longest` bytes: the id's ASCII letters and digits in lower case, with one `-` for each run
    /// of anything else.
    pub fn slug(&self, longest: usize) -> String {
        let words: Vec<&str> =
            self.folded.split(|c: char| !c.is_ascii_alphanumeric()).filter(|w| !w.is_empty()).collect();
        let mut slug = words.join("-");
        slug.truncate(longest);
        match slug.trim_end_matches('-') {
            "" => "destination".into(),
            slug => slug.into(),
        }
    }
}

/// Folds one character to one character. Going through upper case makes `ς` and `σ` meet.
fn fold(c: char) -> char {
    fn only(mut mapped: impl Iterator<Item = char>) -> Option<char> {
        mapped.next().filter(|_| mapped.next().is_none())
    }
    let upper = only(c.to_uppercase()).unwrap_or(c);
    only(upper.to_lowercase()).unwrap_or(upper)
}

impl PartialEq for DestinationId {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for DestinationId {}

impl fmt::Display for DestinationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.written)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_are_equal_in_any_case_and_script() {
        for (a, b) in [("Billing EU", "billing eu"), ("ZÜRICH", "zürich"), ("ΟΔΟΣ", "οδος")] {
            assert_eq!(DestinationId::new(a).unwrap(), DestinationId::new(b).unwrap());
        }
        assert_ne!(DestinationId::new("a.b").unwrap(), DestinationId::new("a b").unwrap());
    }

    #[test]
    fn both_length_limits_hold() {
        assert!(DestinationId::new(&"a".repeat(127)).is_ok());
        assert!(DestinationId::new(&"a".repeat(128)).unwrap_err().to_string().contains("127"));
        assert!(DestinationId::new(&format!("a{}", "語".repeat(80))).is_ok());
        assert!(DestinationId::new(&"語".repeat(81)).unwrap_err().to_string().contains("241"));
    }

    #[test]
    fn a_slug_is_always_a_usable_name() {
        let slug = |id| DestinationId::new(id).unwrap().slug(9);
        assert_eq!([slug("Main Store"), slug("請求"), slug("abcdefgh.x")], ["main-stor", "destination", "abcdefgh"]);
    }
}
