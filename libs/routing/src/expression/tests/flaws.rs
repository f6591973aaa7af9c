//! What is found in an expression before any message is seen.

use crate::Expression;

fn flaw(source: &str) -> Option<String> {
    Expression::compile(source).unwrap_or_else(|error| panic!("{source}: {error}")).flaw_as_condition()
}

#[test]
fn an_expression_that_can_never_work_has_a_flaw_with_its_cause() {
    for (source, cause) in [
        ("path.startswith('/a')", "calls `startswith`, and there is no such function: did you mean `startsWith`?"),
        ("path.toLowerCase() == 'a'", "did you mean `lowerAscii`?"),
        ("abs(body.n) > 1", "did you mean `math.abs`?"),
        ("math.max(body.n, 1) > 1", "did you mean `math.greatest`?"),
        ("body.l.exists(x, x.contians('a'))", "did you mean `contains`?"),
        ("frobnicate(path)", "there is no such function"),
        ("startsWith(path, '/a')", "which is written `string.startsWith(string)`"),
        ("path.startsWith()", "calls `string.startsWith()`"),
        ("path.startsWith(1)", "calls `string.startsWith(int)`"),
        ("body.n.int() == 1", "which is written `int("),
        ("body.l.exists(true)", "which is written `list.exists(x, condition)`"),
        ("body.l.sortBy(1, 2) == []", "which is written `list.sortBy(x, key)`"),
        ("path.matches('(')", "not a valid regular expression: unclosed group"),
        ("matches(path, 'a(?=b)')", "look-around"),
        ("path.matches('(a{1000}){1000}')", "size limit"),
        ("path", "gives a string, and a filter must give true or false"),
        ("headers['x-event']", "gives a string"),
        ("size(body.l)", "gives an int"),
        ("body.l.filter(x, x > 1)", "gives a list"),
        ("body.?a", "gives an optional"),
        ("body.a ? 1 : 0", "gives an int"),
        ("body.a && path", "has a string where true or false is needed"),
        ("body.l.all(x, 1)", "has an int where"),
        ("query.page == 1", "applies `==` to a string and an int: convert one of them"),
        ("headers['x-size'] > 5", "applies `>` to a string and an int"),
        ("'a' in path", "text.contains(part)"),
        ("path + 1 == 'a'", "applies `+`"),
        ("path.length == 1", "looks up `length` in a string"),
        ("path.exists(c, c == 'a')", "runs a macro over a string"),
        ("duration(body.age) > duration('1d')", "always fails: `duration` needs a duration"),
        (
            "timestamp(body.at).getHours('Europe/Stokholm') > 8",
            "always fails: `getHours` was given an unknown time zone",
        ),
        ("body.list.slice(-2, -1) == []", "always fails: `slice` was given a position that is out of range"),
        ("timestamp(body.at) > timestamp('2030-01-31')", "always fails: `timestamp` needs a time"),
    ] {
        let found = flaw(source).unwrap_or_else(|| panic!("{source} has no flaw"));
        assert!(found.contains(cause), "{source}: {found}");
    }
}

#[test]
fn what_some_message_can_make_true_has_no_flaw() {
    for source in [
        "body",
        "body.a.b[0]",
        "body.a ? body.b : false",
        "headers['x-event'] != null",
        "int(query.page) + body.n > 1.5",
        "body.a + 'x' == 'ax'",
        "body.?a.b.orValue(false)",
        "headers[?'x'].orValue('') == 'a'",
        "timestamp(body.at) - timestamp(0) > duration('1h')",
        "type(body.a) in [string, null_type]",
        "path.matches(body.pattern) || path.matches('^\\\\w{50}$')",
    ] {
        assert_eq!(flaw(source), None, "{source}");
    }
}

#[test]
fn only_a_condition_must_give_a_boolean() {
    assert_eq!(Expression::compile("path + '/copy'").unwrap().flaw(), None);
}

#[test]
fn a_misspelt_variable_gets_a_suggestion() {
    let error = Expression::compile("header['a'] == 'b'").err().unwrap().to_string();
    assert!(error.ends_with("did you mean `headers`?"), "{error}");
}
