//! The error for anything that a user wrote wrongly.

use std::fmt::Display;

/// A field, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    pub field: String,
    pub cause: String,
}

impl Invalid {
    pub fn new(field: impl Display, cause: impl Display) -> Self {
        Self { field: field.to_string(), cause: cause.to_string() }
    }

    /// The same error, seen from the field's parent.
    pub(crate) fn under(self, parent: impl Display) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), cause: self.cause }
    }
}

pub(crate) fn require(holds: bool, field: impl Display, cause: impl Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, cause)) }
}

/// Compiles each entry of a list of at most `most`, naming the entry in any error.
pub(crate) fn each<T, U>(
    field: &str,
    entries: &[T],
    most: usize,
    compile: impl Fn(&T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    require(entries.len() <= most, field, format_args!("has {} entries, and may have {most}", entries.len()))?;
    entries.iter().enumerate().map(|(n, entry)| compile(entry).map_err(|e| e.under(format!("{field}[{n}]")))).collect()
}
