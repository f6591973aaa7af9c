//! Feature levels, which say how new a pod must be to apply a piece of config.
//!
//! Each release that adds something to the config adds a constant here.

/// What the first release understands.
pub const FIRST_RELEASE: u32 = 1;

/// Adds the variables `form`, `method` and `ce`, CEL's extension functions, header names in any letter case, and
/// arithmetic that mixes integers with doubles.
pub const EXTENDED_EXPRESSIONS: u32 = 2;
