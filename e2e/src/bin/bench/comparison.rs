//! The table of rates against the previous release and nginx.

use crate::arguments::Arguments;
use crate::figure::grouped;
use crate::loads::{LOADS, Load};
use crate::results::{Release, Results};
use crate::statistics::{Ratio, median};

/// The table's lines, or none if none of its rows was asked for.
pub fn table(arguments: &Arguments, results: &Results) -> Vec<String> {
    let mut lines = Vec::new();
    for Load { scenario, .. } in LOADS.iter().filter(|load| arguments.wants(&[load.row])) {
        let nginx = results.rates(scenario.nginx(), Release::This);
        let this = results.rates(*scenario, Release::This);
        let previous = results.rates(*scenario, Release::Previous);
        let rate = |rates: &[Option<f64>]| median(rates.iter().flatten().copied()).map(grouped).unwrap_or_default();
        let text = |ratio: Option<Ratio>| ratio.map(|ratio| ratio.to_string()).unwrap_or_default();
        let cells = [
            scenario.name().to_owned(),
            rate(&this),
            rate(&previous),
            text(Ratio::of(&this, &previous)),
            text(Ratio::of(&this, &nginx)),
        ];
        lines.push(format!("| {} |", cells.join(" | ")));
    }
    if !lines.is_empty() {
        let head = "| Load | Delivered a second | The previous release | Ratio | Share of nginx |";
        lines.insert(0, format!("\n{head}\n|---|--:|--:|---|---|"));
    }
    lines
}
