//! The budget, and the allowance.

use std::cell::Cell;

use http::HeaderMap;
use serde_json::json;

use super::{request, result, router};
use crate::Interrupted;
use crate::budget::Allowance;

const NESTED: &str = "body.a.exists(x, body.b.exists(y, x == y))";

/// Two lists that have only their last elements in common.
fn two_lists(length: usize) -> String {
    json!({"a": Vec::from_iter(0..length), "b": Vec::from_iter((length - 1..2 * length - 1).rev())}).to_string()
}

#[test]
fn what_the_first_release_evaluated_is_within_the_budget() {
    assert_eq!(result(NESTED, &two_lists(1000)), Ok(true));
    assert_eq!(result("body.a.exists(x, x in body.b)", &two_lists(3000)), Ok(true));
    let long = json!({"text": "a".repeat(4 << 20), "numbers": Vec::from_iter(0..100)}).to_string();
    assert_eq!(result("!body.text.matches('(?i)error|fail(ed|ure) [0-9]+')", &long), Ok(true));
    // Each of these strings is dropped before the next is made, so together they may pass the limit on memory.
    assert_eq!(result("body.numbers.all(n, body.text + string(n) != '')", &long), Ok(true));
}

#[test]
fn the_deepest_expression_and_body_fit_on_an_ordinary_stack() {
    let body = format!("{}{}", "[".repeat(128), "]".repeat(128));
    let source = format!("['%s'.format([body])][0]{} != ''", ".trim()".repeat(40));
    assert_eq!(result(&source, &body), Ok(true));
}

#[test]
fn nothing_can_build_a_value_past_the_limit_on_memory() {
    let body = json!({"text": "a".repeat(2 << 20), "list": vec!["a"; 1000], "wide": vec![1e300; 200_000]}).to_string();
    for source in [
        "body.text.replace('a', body.text)",
        "body.text.replace('', body.text)",
        "body.text.split('')",
        "body.list.join(body.text)",
        "'%s'.format([body.wide])",
        "lists.range(2000000)",
        "body.list.map(x, body.text + x)",
        "body.list.map(x, body.text)",
        "body.list.map(x, body.?text)",
        "body.list.map(x, {x: [body.wide]})",
        "body.list.map(x, bytes(body.text))",
        "body.list.sortBy(x, body.text)",
        "path.matches(body.text)",
    ] {
        let failure = result(&format!("{source} != null"), &body).unwrap_err();
        assert!(failure.cause.contains("64 MiB of memory"), "{source}: {failure}");
    }
}

#[test]
fn running_out_of_steps_is_a_failure_that_nothing_absorbs() {
    let body = json!({"text": "a".repeat(4 << 20), "numbers": Vec::from_iter(0..100_000)}).to_string();
    for costly in [
        "body.numbers.distinct() != []",
        "body.text.matches('[a-z]{500}b')",
        "body.numbers.exists(n, body.text.contains('a') && false)",
    ] {
        for source in [costly.into(), format!("{costly} || true"), format!("[0, 1].exists(i, i == 1 || {costly})")] {
            assert!(result(&source, &body).unwrap_err().cause.contains("50 million steps"), "{source}");
        }
    }
}

#[test]
fn the_ordinary_allowance_admits_one_pass_over_any_body_and_no_nested_passes() {
    let route = |source, body: &str| {
        let router = router(&[source]);
        let headers = HeaderMap::new();
        let routing = router.route(&router.fields(request(&headers, body)), &router.ordinary_allowance());
        routing.map(|routing| routing.matches.len())
    };
    assert_eq!(route("body.a.exists(x, x == 99999)", &two_lists(100_000)), Ok(1));
    assert_eq!(route(NESTED, &two_lists(20)), Ok(1));
    assert_eq!(route(NESTED, &two_lists(1000)), Err(Interrupted));
    assert_eq!(route(NESTED, &(two_lists(1000) + &" ".repeat(4 << 20))), Err(Interrupted));
}

#[test]
fn evaluation_stops_when_it_is_cancelled() {
    let checks = Cell::new(0);
    let is_cancelled = || checks.replace(checks.get() + 1) == 2;
    let router = router(&[NESTED]);
    let headers = HeaderMap::new();
    let body = two_lists(1000);
    assert_eq!(
        router.route(&router.fields(request(&headers, &body)), &Allowance::until(&is_cancelled)),
        Err(Interrupted)
    );
    assert_eq!(checks.get(), 3);
}
