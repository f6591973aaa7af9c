//! The paths of requests, as the proxies and receivers around the hub may read them.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// A chain of proxies may decode a path several times, so it is read under this many encodings.
const DECODINGS: usize = 4;

/// The path as the most lenient server reads it before it resolves dot segments. Some decode `%2F` first, some take
/// `\` for `/`, some merge slashes, and some ignore what follows a `;`.
pub fn read_leniently(path: &str) -> String {
    let mut decoded = Cow::Borrowed(path);
    for _ in 0..DECODINGS {
        if decoded.contains('%') {
            decoded = percent_decode_str(&decoded).decode_utf8_lossy().into_owned().into();
        }
    }
    let segments = decoded.split(['/', '\\']).filter_map(|segment| segment.split(';').next());
    segments.filter(|segment| !segment.is_empty()).flat_map(|segment| ["/", segment]).collect()
}

/// Whether any server could find `.` or `..` in the path.
pub fn has_dot_segment(path: &str) -> bool {
    read_leniently(path).split('/').any(|segment| matches!(segment, "." | ".."))
}

/// Whether `path` is `parent` or lies below it, by whole segments. `parent` has no `/` at its end, so the root is empty.
pub fn is_within(path: &str, parent: &str) -> bool {
    path.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}
