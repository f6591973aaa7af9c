//! Company and application ids, which are often GUIDs.

use uuid::Uuid;

/// The form in which ids are compared: a GUID in any of .NET's five formats becomes lower-case with hyphens, and
/// anything else stays as it is.
pub fn canonical_id(id: &str) -> String {
    parse(id.trim()).map_or_else(|| id.into(), |guid| guid.to_string())
}

/// The length of a GUID with hyphens and without brackets.
const HYPHENATED_LENGTH: usize = 36;

/// Reads .NET's formats N, D, B, P and X, and none of the others that the `uuid` crate knows.
fn parse(text: &str) -> Option<Uuid> {
    let between = |open, close| text.strip_prefix(open)?.strip_suffix(close);
    match between('{', '}').or_else(|| between('(', ')')) {
        Some(inner) if inner.len() == HYPHENATED_LENGTH => Uuid::try_parse(inner).ok(),
        Some(_) => hexadecimal(text),
        None => Uuid::try_parse(text).ok().filter(|_| text.len() <= HYPHENATED_LENGTH),
    }
}

/// Reads format X, `{0x00000000,0x0000,0x0000,{0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00}}`.
/// Leading zeros are optional.
fn hexadecimal(text: &str) -> Option<Uuid> {
    let text: String = text.chars().filter(|c| !c.is_whitespace()).collect();
    let (head, tail) = text.strip_prefix('{')?.strip_suffix("}}")?.split_once(",{")?;
    let mut value = 0;
    for (group, widths) in [(head, &[8, 4, 4][..]), (tail, &[2; 8])] {
        let mut parts = group.split(',');
        for &width in widths {
            let part = parts.next()?;
            let digits = part.strip_prefix("0x").or_else(|| part.strip_prefix("0X"))?;
            if digits.len() > width || !digits.bytes().all(|b| b.is_ascii_hexdigit()) {
                return None;
            }
            value = value << (width * 4) | u128::from_str_radix(digits, 16).ok()?;
        }
        if parts.next().is_some() {
            return None;
        }
    }
    Some(Uuid::from_u128(value))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn other_ids_stay_exactly_as_written() {
        for id in ["Acme", "{acme}", " acme", "{CAFEBABE000000000000000000000000}", "{0x1,0x2,{0x3}}"] {
            assert_eq!(canonical_id(id), id);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn all_five_formats_agree_in_either_case(value: u128) {
            let guid = Uuid::from_u128(value);
            let (a, b, c, d) = guid.as_fields();
            let bytes = d.map(|byte| format!("{byte:#04x}")).join(",");
            let x = format!("{{{a:#010x},{b:#x},{c:#06x},{{{bytes}}}}}");
            for form in [guid.simple().to_string(), guid.to_string(), format!("{{{guid}}}"), format!("({guid})"), x] {
                prop_assert_eq!(canonical_id(&form), guid.to_string());
                prop_assert_eq!(canonical_id(&form.to_uppercase()), guid.to_string());
            }
        }
    }
}
