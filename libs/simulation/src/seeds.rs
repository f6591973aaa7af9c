//! Which seeds a simulation runs.

use std::ops::Range;
use std::panic::{RefUnwindSafe, catch_unwind};

const VARIABLE: &str = "WAYSTATION_SIMULATIONS";
/// A run stops once this many seeds have failed.
const MAX_FAILURES: usize = 5;

/// Runs `test` with each seed, and fails with the seeds that have failed.
///
/// There are `default` seeds, unless `WAYSTATION_SIMULATIONS` has another number, or a range such as `500..600`.
pub fn for_each_seed(default: u64, test: impl Fn(u64) + RefUnwindSafe) {
    let read = |text: String| parse(&text).unwrap_or_else(|| panic!("{VARIABLE} must be like 100 or 500..600"));
    let seeds = std::env::var(VARIABLE).map_or(0..default, read);
    let failed: Vec<u64> = seeds.filter(|&seed| catch_unwind(|| test(seed)).is_err()).take(MAX_FAILURES).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

fn parse(text: &str) -> Option<Range<u64>> {
    let (start, end) = text.split_once("..").unwrap_or(("0", text));
    Some(start.parse().ok()?..end.parse().ok()?).filter(|seeds| !seeds.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_are_a_count_or_a_range_and_never_none() {
        assert_eq!(["3", "5..7", "7..5", "0", "many"].map(parse), [Some(0..3), Some(5..7), None, None, None]);
    }
}
