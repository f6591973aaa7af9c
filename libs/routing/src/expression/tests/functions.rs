//! The functions do what CEL's documentation says, and the table of signatures and our docs match them.

use std::collections::BTreeSet;

use super::{assert_true, result};
use crate::expression::environment::written_name;
use crate::expression::functions::Style;
use crate::expression::signatures::{MACROS, SIGNATURES};
use crate::expression::types::Type;

#[test]
fn string_functions_count_in_characters() {
    let sources = [
        "'día'.charAt(1) == 'í' && 'día'.charAt(3) == ''",
        "'ñaña'.indexOf('a') == 1 && 'ñaña'.indexOf('a', 2) == 3 && 'ñaña'.indexOf('b') == -1",
        "'ñaña'.indexOf('') == 0 && 'ñaña'.indexOf('', 2) == 2 && 'ñaña'.indexOf('', 4) == 4",
        "'ñaña'.indexOf('a', 4) == -1 && ''.indexOf('a', 0) == -1",
        "'ñaña'.lastIndexOf('ñ') == 2 && 'ñaña'.lastIndexOf('ña', 1) == 0 && 'ñaña'.lastIndexOf('ña', 2) == 2",
        "'ñaña'.lastIndexOf('') == 4 && 'ñaña'.lastIndexOf('a', 4) == 3 && 'ñaña'.lastIndexOf('a', 0) == -1",
        "'PayRÖll'.lowerAscii() == 'payrÖll' && 'payröll'.upperAscii() == 'PAYRöLL'",
        "'a-a-a'.replace('a', 'b') == 'b-b-b' && 'a-a-a'.replace('a', 'b', -1) == 'b-b-b'",
        "'a-a-a'.replace('a', 'b', 1) == 'b-a-a' && 'a-a'.replace('a', 'b', 0) == 'a-a'",
        "'ab'.replace('', '.') == '.a.b.'",
        "'a,b,c'.split(',') == ['a', 'b', 'c'] && 'a,b,c'.split(',', -1) == ['a', 'b', 'c']",
        "'a,b,c'.split(',', 0) == [] && 'a,b,c'.split(',', 1) == ['a,b,c'] && 'a,b,c'.split(',', 2) == ['a', 'b,c']",
        "'añ'.split('') == ['a', 'ñ'] && ''.split(',') == ['']",
        "'mañana'.substring(3) == 'ana' && 'mañana'.substring(1, 3) == 'añ' && 'ab'.substring(2, 2) == ''",
        r"' \t\u00a0a b\n'.trim() == 'a b' && '\u200ba'.trim() == '\u200ba'",
        "'año'.reverse() == 'oña'",
        "['a', 'b'].join() == 'ab' && ['a', 'b'].join('/') == 'a/b' && [].join('/') == ''",
        r#"strings.quote('a "b"\n') == '"a \\"b\\"\\n"'"#,
        "'%s %d %.2f %e %x %b %o %%'.format(['a', 7, 1.005, 1500.0, 255, 5, 8]) == 'a 7 1.00 1.500000e+03 ff 101 10 %'",
        "'%s'.format([{'b': [1, null], 'a': true}]) == '{a: true, b: [1, null]}'",
    ];
    assert_true(&[], "", &sources);
}

#[test]
fn list_and_math_functions_work() {
    let sources = [
        "[1, 2, 2.0, 'a', 1].distinct() == [1, 2, 'a']",
        "[1, [2, [3]], []].flatten() == [1, 2, [3]] && [1, [2, [3]]].flatten(2) == [1, 2, 3]",
        "lists.range(3) == [0, 1, 2] && [1, 2, 3].reverse() == [3, 2, 1] && [1, 2, 3].slice(1, 3) == [2, 3]",
        "[3, 1, 2].sort() == [1, 2, 3] && ['b', 'a'].sort() == ['a', 'b'] && [].sort() == []",
        "[{'n': 2}, {'n': 1}].sortBy(e, e.n).map(e, e.n) == [1, 2]",
        "[[2, 1]].all(l, l.sortBy(e, e) == [1, 2])",
        "math.greatest(1, 2.5, 2u) == 2.5 && math.least([4, -1]) == -1 && math.least(3) == 3",
        "math.ceil(-1.2) == -1.0 && math.floor(-1.2) == -2.0 && math.round(-1.5) == -2.0 && math.trunc(1.7) == 1.0",
        "math.abs(-2) == 2 && math.sign(-0.5) == -1.0 && math.sqrt(9) == 3.0 && math.isNaN(math.sqrt(-1))",
        "math.isInf(1.0 / 0.0) && !math.isFinite(0.0 / 0.0)",
        "math.bitAnd(6, 3) == 2 && math.bitOr(4u, 1u) == 5u && math.bitXor(1, 3) == 2 && math.bitNot(0) == -1",
        "math.bitShiftLeft(-1, 2) == -4 && math.bitShiftRight(-1, 63) == 1 && math.bitShiftLeft(1, 64) == 0",
        "optional.of(1).optMap(n, n + 1).value() == 2 && !optional.none().optFlatMap(n, n).hasValue()",
    ];
    assert_true(&[], "", &sources);
}

#[test]
fn whole_and_fractional_numbers_of_a_body_are_taken_alike() {
    let sources = [
        "body.prices.map(p, math.round(p)) == [13.0, 12.0, 3.0] && body.prices.all(p, math.isFinite(p))",
        "body.prices.sort() == [3, 12, 12.5] && body.prices.sortBy(p, -p) == [12.5, 12, 3]",
    ];
    assert_true(&[], r#"{"prices": [12.5, 12, 3]}"#, &sources);
}

#[test]
fn what_the_documentation_calls_an_error_fails() {
    for call in [
        "'ab'.charAt(3)",
        "'ab'.charAt(-1)",
        "'ab'.indexOf('a', 3)",
        "'ab'.lastIndexOf('a', -1)",
        "'ab'.substring(2, 1)",
        "'%d'.format([])",
        "[1].join()",
        "[1, 'a'].sort()",
        "[1].slice(0, 2)",
        "[1].flatten(-1)",
        "lists.range(-1)",
        "math.least(dyn([]))",
        "math.bitShiftLeft(1, -1)",
        "math.abs(-9223372036854775807 - 1)",
    ] {
        assert!(result(&format!("{call} != null"), "").is_err(), "{call}");
    }
}

/// A literal of the type with this name, which is a valid argument to every function that takes the type.
fn sample(type_name: &str, function: &str) -> &'static str {
    match (type_name, function) {
        ("string", "timestamp") => "'2030-01-31T12:00:00Z'",
        ("string", "duration") => "'1s'",
        ("string", "base64.decode") => "'MQ=='",
        ("string", _) if function.starts_with("get") => "'UTC'",
        ("string", _) => "'1'",
        ("list", "join") => "['a']",
        ("list", _) => "[1]",
        ("int" | "number" | "any", _) => "1",
        ("uint", _) => "1u",
        ("double", _) => "1.0",
        ("bool", _) => "true",
        ("bytes", _) => "b'1'",
        ("map", _) => "{}",
        ("optional", _) => "optional.of(1)",
        ("timestamp", _) => "timestamp(0)",
        ("duration", _) => "duration('1s')",
        _ => panic!("no sample of {type_name}"),
    }
}

#[test]
fn every_signature_can_be_called_and_gives_its_type() {
    for signature in SIGNATURES.iter().filter(|signature| !signature.name.contains('@')) {
        let name = signature.name;
        let most_alternatives = signature.parameters.iter().map(|types| types.split('|').count()).max().unwrap_or(1);
        for alternative in 0..most_alternatives {
            let argument =
                |types: &&str| sample(types.trim_end_matches('?').split('|').cycle().nth(alternative).unwrap(), name);
            let arguments = Vec::from_iter(signature.parameters.iter().map(argument));
            let call = match signature.style {
                Style::Global => format!("{name}({})", arguments.join(", ")),
                Style::Method => format!("{}.{name}({})", arguments[0], arguments[1..].join(", ")),
            };
            let source = match signature.result {
                Type::Any => format!("{call} != null"),
                Type::Optional => format!("type({call}) == type(optional.none())"),
                Type::Meta => format!("type({call}) == type"),
                known => format!("type({call}) == type({})", sample(known.name(), "")),
            };
            assert_true(&[], "<a/>", &[&source]);
        }
    }
}

#[test]
fn the_docs_list_every_function_and_no_other() {
    let page = include_str!("../../../../../docs/reference/expressions.md");
    let section = page.split("\n## ").find(|section| section.starts_with("Functions")).unwrap();
    let first_cells = section.lines().filter_map(|line| line.strip_prefix("| `")?.split(" | ").next());
    let calls = first_cells.flat_map(|cell| cell.split('`')).filter_map(|code| Some(code.split_once('(')?.0));
    // The page calls a method's receiver by a single letter.
    let listed: BTreeSet<_> = calls
        .map(|call| call.split_once('.').filter(|(left, _)| left.len() == 1).map_or(call, |split| split.1))
        .collect();
    let functions = SIGNATURES.iter().map(|signature| written_name(signature.name));
    assert_eq!(listed, functions.chain(MACROS.map(|(name, _)| name)).collect());
}
