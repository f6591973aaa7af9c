//! The error for anything that a user wrote wrongly.

use std::fmt::Display;

/// A field, and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Invalid {
    /// The path of the field, such as `spec.include[0].cel`.
    pub field: String,
    /// What is wrong. It reads on from the field's name.
    pub cause: String,
}

impl Invalid {
    /// An error about `field`, which may be empty if the caller will name it.
    pub fn new(field: impl Display, cause: impl Display) -> Self {
        Self { field: field.to_string(), cause: cause.to_string() }
    }

    /// The same error, seen from the field's parent.
    pub(crate) fn under(self, parent: impl Display) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        Self { field: format!("{parent}{dot}{}", self.field), cause: self.cause }
    }
}

/// Fails with `cause` unless the condition `holds`.
pub fn require(holds: bool, field: impl Display, cause: impl Display) -> Result<(), Invalid> {
    if holds { Ok(()) } else { Err(Invalid::new(field, cause)) }
}

/// Compiles each entry of a list that may have `most` entries. An error names the entry that it is about.
pub(crate) fn compile_each<T, U>(
    field: &str,
    entries: &[T],
    most: usize,
    compile: impl Fn(&T) -> Result<U, Invalid>,
) -> Result<Vec<U>, Invalid> {
    require(entries.len() <= most, field, format_args!("has {} entries, and may have {most}", entries.len()))?;
    let mut compiled = Vec::with_capacity(entries.len());
    for (position, entry) in entries.iter().enumerate() {
        compiled.push(compile(entry).map_err(|invalid| invalid.under(format!("{field}[{position}]")))?);
    }
    Ok(compiled)
}
