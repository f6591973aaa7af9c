//! Operators, macros and errors.

use cel::common::value::CowVal;
use proptest::prelude::*;

use super::{assert_true, result};
use crate::budget::{Allowance, Meter};
use crate::expression::environment::{EXTENDED, STANDARD};
use crate::expression::{AnyValue, Purpose, Values, Variables};
use crate::{CompileError, Expression};

#[test]
fn an_integer_and_a_double_give_a_double_and_two_integers_stay_integers() {
    let sources = [
        "body.half * 100 == 1250.0 && 100 * body.half == 1250.0 && type(body.whole * 1.0) == double",
        "body.half + 1 == 13.5 && 1 - body.half == -11.5 && body.whole / 8.0 == 1.5 && body.half % 2 == 0.5",
        "body.half + 1u == 13.5",
        "body.whole / 8 == 1 && body.whole % 5 == 2 && type(body.whole * 100) == int",
    ];
    let body = r#"{"whole": 12, "half": 12.5}"#;
    assert_true(&[], body, &sources);
    assert_eq!(result("body.whole / 0 == 1", body).unwrap_err().cause, "it divides by zero");
    assert!(result("body.whole * 9223372036854775807 > 0", body).unwrap_err().cause.contains("out of range"));
}

const ODD_BODY: &str = r#"{"text": "a", "none": null, "list": [{}, {"n": "1"}]}"#;

#[test]
fn what_a_message_lacks_is_not_met_even_under_a_negation() {
    for source in [
        "body.absent == 1",
        "body.none.n == 1",
        "body.text.n == 1",
        "body.list.n == 1",
        "body.list[2] == 1",
        "body.text[0] == 1",
        "body[body.none] == 1",
        "has(body.text.n)",
        "body.none",
        "body.none > 1",
        "-body.none + 1 == 0",
        "1 in body.none",
        "body.none.startsWith('a')",
        "int(body.none) == 1",
        "math.greatest(body.none, 1) == 1",
        "body.none.exists(x, true)",
        "body.?absent.value() == 1",
        "headers['x-absent'] == 'a' || query.absent == 'a'",
    ] {
        for source in [source.into(), format!("!({source})")] {
            assert_eq!(result(&source, ODD_BODY), Ok(false), "{source}");
        }
    }
    assert_eq!(result("body.n == 1", "<not-json/>"), Ok(false));
    assert_true(&[], ODD_BODY, &["body.none == null", "type(body.none) == null_type", "body.none > 1 || true"]);
}

#[test]
fn any_other_failure_is_undecided_and_no_missing_key_hides_it() {
    for source in [
        "body.text",
        "int(body.text) == 1",
        "body.text.exists(x, true)",
        "body.text > 1 || body.absent == 1",
        "body.absent == 1 || body.text > 1",
        "body.list.exists(x, x.n > 1)",
    ] {
        assert!(result(source, ODD_BODY).is_err(), "{source}");
    }
}

#[test]
fn a_missing_key_takes_no_more_steps_than_a_false_comparison() {
    let router = super::router(&["body.kind == 'a' && body.n > 1 || body.n == 2"; 100]);
    let headers = http::HeaderMap::new();
    let least_steps = |body| {
        let fields = router.fields(super::request(&headers, body));
        Vec::from_iter(0..10_000).partition_point(|steps| router.route(&fields, &Allowance::steps(*steps)).is_err())
    };
    assert!(least_steps(r#"{"other": 1}"#) <= least_steps(r#"{"kind": "a", "n": 0}"#));
}

#[test]
fn a_long_number_is_a_double_to_calculate_with_and_keeps_its_digits() {
    let body = r#"{"wei": 25000000000000000001, "next": 25000000000000000002, "all": [0.10000000000000000555, 0.05]}"#;
    let sources = [
        "body.wei > 1000 && 1000 < body.wei && -body.wei < 0 && body.wei / 1e18 == 25.0 && type(body.wei) == double",
        "body.wei == body.wei && body.wei != body.next && !(body.wei in [body.next]) && 2.5e19 == body.wei",
        "string(body.wei) == '25000000000000000001' && '%s'.format([body.wei]) == string(body.wei)",
        "0.1 in body.all && body.all.sort()[0] == 0.05 && math.greatest(body.all) == 0.1 && math.ceil(body.all[0]) == 1",
    ];
    assert_true(&[], body, &sources);
}

#[test]
fn a_failure_repeats_nothing_of_the_message() {
    for source in [
        "body.s > 1",
        "body.s + 1 == 1",
        "body[[body.s]] == 1",
        "int(body.s) == 1",
        "bool(body.s)",
        "timestamp(body.s) == timestamp(0)",
        "duration(body.s) == duration('1s')",
        "timestamp(0).getHours(body.s) == 1",
        "path.matches(body.s)",
        "body.s.format([]) == ''",
        "{body.s: 1, body.s: 2} == {}",
    ] {
        let cause = result(source, r#"{"s": "secret(%z"}"#).unwrap_err().cause;
        assert!(!cause.contains("secret") && !cause.contains('%'), "{source}: {cause}");
    }
}

/// Expressions of the first release's language, most of them with wrong types somewhere.
fn standard_expression() -> impl Strategy<Value = String> {
    const LEAVES: &str = "true;false;null;0;2;1u;'a';'k';b'a';[];x;body.n;body.s;body.l;body.m;body.z;body.absent;\
        body.?m;body.?absent;duration('1s');timestamp(0)";
    const SHAPES: &str = "($1 || $2);($1 && $2);(!$1);(-($1));($1 ? $2 : $1);($1 == $2);($1 != $2);($1 < $2);\
        ($1 >= $2);($1 in $2);($1 + $2);($1 - $2);($1 * $2);($1 / $2);($1 % $2);[$1, $2];[?$1];{$1: $2};{?'k': $1};\
        ($1)[$2];($1)[?$2];($1).k;($1).?k;has(($1).k);size($1);($1).size();string($1);int($1);type($1);dyn($1);\
        ($1).contains($2);($1).matches($2);($1).orValue($2);($1).hasValue();($1).all(x, $2);($1).exists(x, $2);\
        ($1).exists_one(x, $2);($1).filter(x, $2);($1).map(x, $2);($1).map(x, $2, x)";
    let leaves = Vec::from_iter(LEAVES.split(';'));
    let shapes = Vec::from_iter(SHAPES.split(';'));
    prop::sample::select(leaves).prop_map(String::from).prop_recursive(2, 8, 2, move |inner| {
        (prop::sample::select(shapes.clone()), inner.clone(), inner)
            .prop_map(|(shape, first, second)| shape.replace("$1", &first).replace("$2", &second))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, ..crate::seeded() })]

    #[test]
    fn evaluation_agrees_with_the_crates_own_interpreter(inner in standard_expression()) {
        const BODY: &str = r#"{"n": 1, "s": "a", "l": [1, "a", true], "m": {"k": 2}, "z": null}"#;
        // BODY is a CEL literal too. The macro gives `x` a value where no inner macro does.
        let source = format!("['k'].map(x, {inner})");
        let compiled = Expression::compile(&source);
        prop_assume!(!matches!(compiled, Err(CompileError::TooManyMacros)));
        let expression = compiled.unwrap();

        let mut context = cel::Context::with_env(EXTENDED.clone());
        context.add_variable_from_value("body", cel::Program::compile(BODY).unwrap().execute(&context).unwrap());
        let program = STANDARD.compile(&source).unwrap();
        let expected = cel::Value::resolve_val(program.expression(), &context).ok().map(|value| value.into_owned());

        let router = super::router(&[&source]);
        let headers = http::HeaderMap::new();
        let fields = router.fields(super::request(&headers, BODY));
        let allowance = router.ordinary_allowance();
        let copy = |value: &AnyValue| Ok(CowVal::Borrowed(value).into_owned());
        let values = Values::default();
        let variables = Variables::new(Purpose::Routing, &fields, &values, &allowance);
        let actual = expression.evaluate(&variables, &Meter::new(&allowance), copy).ok();
        prop_assert_eq!(actual, expected, "{}", source);
    }
}
