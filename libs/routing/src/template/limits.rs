//! How much a template may build.

/// The most bytes of a body that a template builds.
pub const MAX_BODY_BYTES: usize = 16 << 20;

/// The most bytes of the URL that a template builds, and of each header's value.
pub(super) const MAX_LINE_BYTES: usize = 8 << 10;
