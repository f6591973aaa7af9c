//! Where kubectl's YAML differs from the library's.
//!
//! The library follows YAML 1.2. kubectl follows YAML 1.1, in which an unquoted `no` is a boolean and `010` is eight.

use serde_json::Value;

/// The boolean or number that kubectl reads if `text` has no quotes, where the library reads a string either way.
pub(crate) fn unquoted_reading(text: &str) -> Option<Value> {
    // Text such as `12` is a number to both, so as a string it has its quotes.
    yaml_1_1_value(text).filter(|_| matches!(serde_yaml::from_str(text), Ok(serde_yaml::Value::String(_))))
}

/// kubectl sends `32.0` and `1e3` as integers, so they are valid in a field that needs one.
pub(crate) fn json_number(number: f64) -> Value {
    let is_whole = number.fract() == 0.0 && number.abs() < i64::MAX as f64;
    if is_whole { (number as i64).into() } else { number.into() }
}

/// The boolean or number that YAML 1.1 makes of unquoted text.
fn yaml_1_1_value(text: &str) -> Option<Value> {
    match text {
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" => Some(false.into()),
        _ if text.starts_with(|first: char| first.is_ascii_digit() || "+-.".contains(first)) => {
            let digits = text.replace('_', "").to_ascii_lowercase();
            let float = || digits.parse::<f64>().ok().filter(|number| number.is_finite()).map(json_number);
            yaml_1_1_integer(&digits).map(Value::from).or_else(float)
        }
        _ => None,
    }
}

fn yaml_1_1_integer(text: &str) -> Option<i64> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = [(16, "0x"), (8, "0o"), (2, "0b"), (8, "0"), (10, "")]
        .into_iter()
        .find_map(|(radix, prefix)| Some((radix, unsigned.strip_prefix(prefix)?)))?;
    let magnitude = i64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with(['+', '-']))?;
    Some(if text.starts_with('-') { -magnitude } else { magnitude })
}
