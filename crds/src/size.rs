//! Byte sizes, written as Kubernetes writes them.

use crate::timespan::thousandths;

/// The bytes in a kibibyte.
pub const KI: u64 = 1 << 10;
/// The bytes in a mebibyte.
pub const MI: u64 = 1 << 20;
/// The bytes in a gibibyte.
pub const GI: u64 = 1 << 30;

const BINARY: [(&str, u64); 4] = [("Ti", 1 << 40), ("Gi", GI), ("Mi", MI), ("Ki", KI)];
const DECIMAL: [(&str, u64); 5] =
    [("T", 10_u64.pow(12)), ("G", 10_u64.pow(9)), ("M", 10_u64.pow(6)), ("k", 1000), ("", 1)];
const MAX: u64 = 1 << 50;

/// Reads a number of bytes or a quantity such as `64Ki`. The error is a sentence for the user.
pub fn parse(text: &str) -> Result<u64, String> {
    let in_unit = |&(unit, scale): &(&str, u64)| {
        let thousandths = thousandths(text.strip_suffix(unit)?)?;
        Some(thousandths.saturating_mul(scale.into()) / 1000)
    };
    let Some(bytes) = BINARY.iter().chain(&DECIMAL).find_map(in_unit) else {
        return Err(format!("{text:?} is not a size: write bytes (65536) or a quantity (64Ki, 256Mi, 1Gi)"));
    };
    u64::try_from(bytes).ok().filter(|&bytes| bytes <= MAX).ok_or_else(|| format!("{text:?} is more than 1024Ti"))
}

/// Writes a size for people, to one decimal.
pub fn format(bytes: u64) -> String {
    match BINARY.iter().find(|(_, scale)| bytes >= *scale) {
        Some((unit, scale)) => format!("{}{unit}", (bytes as f64 / *scale as f64 * 10.0).round() / 10.0),
        None => bytes.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_read_and_written() {
        assert_eq!(["17", "4Mi", "1.5Gi", "2k"].map(|text| parse(text).unwrap()), [17, 4 * MI, 3 * GI / 2, 2000]);
        assert_eq!([17, 4 * MI, 3 * GI / 2].map(format), ["17", "4Mi", "1.5Gi"]);
        for text in ["", "-1", "4MB", "Mi", "1m", "99999999999999999999999Ti"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
