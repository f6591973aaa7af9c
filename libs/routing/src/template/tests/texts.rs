//! How `${…}` is found, and how values read as text.

use proptest::prelude::*;

use super::*;
use crate::Expression;

#[test]
fn expressions_end_at_their_own_brace() {
    for (source, expected) in [
        ("a ${1 + 1} b ${'c'}", "a 2 b c"),
        ("${ {'k': {'l': 'v'}}.k.l }", "v"),
        (r#"${'}' + "{" + '\'}' + r'\' + '''it's }'''}"#, r"}{'}\it's }"),
        ("${1 // it's a } comment\n}", "1"),
        ("$${body} $5 {a} $", "${body} $5 {a} $"),
        ("${'$'}${2}", "$2"),
        ("é${'語'}é", "é語é"),
        ("", ""),
    ] {
        assert_eq!(new_body(text(source), "").as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn each_type_has_one_text() {
    let body = r#"{"n": 12, "d": 1.5, "t": true, "z": null, "l": [1, "a"], "m": {"b": 1, "a": 2}}"#;
    for (source, expected) in [
        ("${body.n} ${body.d} ${body.t} ${body.z} ${math.floor(2.5)}", "12 1.5 true null 2"),
        ("${body.l} ${body.m}", r#"[1,"a"] {"a":2,"b":1}"#),
        ("<${body.?n}> <${body.?absent}>", "<12> <>"),
        ("${duration('90s')} ${b'hi'}", "90s aGk="),
        ("${id}", "00000000-0000-0000-0000-000000000007"),
        ("${acceptedAt} ${int(acceptedAt)}", "2030-03-17T17:46:40.25Z 1900000000"),
        ("${method} ${sender} ${path} ${query.page}", "POST shop /in 2"),
    ] {
        assert_eq!(new_body(text(source), body).as_deref(), Ok(expected), "{source}");
    }
    assert_eq!(new_body(text("${company}"), r#"{"companyId": "acme"}"#).as_deref(), Ok("acme"));
}

#[test]
fn a_text_that_can_never_work_is_refused_with_its_field_and_cause() {
    for (source, cause) in [
        ("a ${body.id", "text: has a `${` that is not closed"),
        ("${'}", "is not closed"),
        ("${}", "text: `${}` is not valid CEL"),
        ("${body.}", "text: `${body.}` is not valid CEL"),
        ("${acceptedat}", "did you mean `acceptedAt`?"),
        ("${path.toLowerCase()}", "did you mean `lowerAscii`?"),
        ("${acceptedAt + 1}", "applies `+` to a timestamp and an int"),
    ] {
        let refusal = refusal(text(source));
        assert!(refusal.contains(cause), "{source}: {refusal}");
    }
}

#[test]
fn a_filter_cannot_read_what_only_a_stored_message_has() {
    let _in_use = RequestTemplate::compile(text("${id != ''}"), &HubSources::default()).unwrap();
    assert!(Expression::compile("id != ''").err().unwrap().to_string().ends_with("application, sender"));
}

#[test]
fn a_failure_names_its_field_and_expression_and_nothing_of_the_message() {
    let failure = |source| new_body(text(source), r#"{"card": "secret", "huge": 1e999}"#).unwrap_err();
    assert_eq!(failure("a ${body.id}"), "text: `${body.id}` failed: there is no key `id`");
    assert_eq!(failure("${int(body.card)}"), "text: `${int(body.card)}` failed: `int` cannot convert its argument");
    assert!(failure("${body.huge * 1.0}").ends_with("a number that is infinite or undefined"));
}

#[test]
fn the_method_is_one_of_four() {
    let method = |source| TemplateSource { method: Some(source), ..TemplateSource::default() };
    let rendered = |source, body| with_body(body).render(method(source)).map(|request| request.method);
    assert_eq!(Case::default().render(TemplateSource::default()).unwrap().method, Method::POST);
    assert_eq!(rendered("PATCH", ""), Ok(Method::PATCH));
    assert_eq!(rendered("${method}", ""), Ok(Method::POST));
    assert_eq!(rendered("${body.gone ? 'DELETE' : 'PUT'}", r#"{"gone": true}"#), Ok(Method::DELETE));
    let unknown = "method: must be POST, PUT, PATCH or DELETE";
    assert_eq!(rendered("${body}", r#""CONNECT""#).unwrap_err(), unknown);
    assert_eq!(refusal(method("put")), unknown);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn any_text_can_be_written_with_its_openings_escaped(literal in r"[${}a'é\\]{0,12}") {
        prop_assert_eq!(new_body(text(&literal.replace("${", "$${")), ""), Ok(literal));
    }

    #[test]
    fn no_source_makes_the_compiler_panic(source in r#"\$\{[${}r'"é\\/\n1]{0,10}"#) {
        if let Err(error) = RequestTemplate::compile(text(&source), &HubSources::default()) {
            prop_assert_eq!(error.field, "text");
        }
    }
}
