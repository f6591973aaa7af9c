//! Finding the name that a user probably meant.

/// What other languages call some of CEL's functions, in lower case and without underscores.
const FOREIGN_NAMES: [(&[&str], &str); 14] = [
    (&["lower", "tolower", "lowercase", "tolowercase"], "lowerAscii"),
    (&["upper", "toupper", "uppercase", "touppercase"], "upperAscii"),
    (&["len", "length", "count"], "size"),
    (&["includes"], "contains"),
    (&["hasprefix", "beginswith"], "startsWith"),
    (&["hassuffix"], "endsWith"),
    (&["regex", "test", "search"], "matches"),
    (&["strip"], "trim"),
    (&["any", "some"], "exists"),
    (&["every"], "all"),
    (&["max", "math.max"], "math.greatest"),
    (&["min", "math.min"], "math.least"),
    (&["str", "tostring"], "string"),
    (&["float", "number"], "double"),
];

/// The candidate that is spelt most like `name`, if any is close.
pub(super) fn closest(name: &str, candidates: impl IntoIterator<Item = &'static str>) -> Option<&'static str> {
    let name = simplified(name);
    let most_edits = if name.len() <= 4 { 1 } else { 2 };
    let distance = |candidate: &str| {
        let candidate = simplified(candidate);
        // `abs` is as close to `math.abs` as can be.
        let unqualified = candidate.rsplit('.').next().unwrap_or_default();
        strsim::osa_distance(&name, &candidate).min(strsim::osa_distance(&name, unqualified))
    };
    let nearest = candidates.into_iter().min_by_key(|candidate| distance(candidate))?;
    (distance(nearest) <= most_edits).then_some(nearest)
}

/// CEL's name for what another language calls `name`.
pub(super) fn translated(name: &str) -> Option<&'static str> {
    let name = simplified(name);
    FOREIGN_NAMES.into_iter().find_map(|(foreign, ours)| foreign.contains(&name.as_str()).then_some(ours))
}

/// The end of an error message that makes a suggestion. It is empty if there is none.
pub(super) fn question(suggestion: Option<&str>) -> String {
    suggestion.map(|name| format!(": did you mean `{name}`?")).unwrap_or_default()
}

fn simplified(name: &str) -> String {
    name.to_ascii_lowercase().replace('_', "")
}
