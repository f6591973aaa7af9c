//! Bodies in every wrapping, as a filter and a template read them.

use std::io::Write;
use std::sync::Arc;

use flate2::write::GzEncoder;
use http::HeaderMap;
use proptest::prelude::*;

use crate::budget::Allowance;
use crate::template::{BodySource, Message, RequestTemplate, TemplateSource};
use crate::{Criterion, Expression, Filter, HubSources, Request, Route, Router, Standing};

const JSON: (&str, &str) = ("content-type", "application/json");
const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
const MULTIPART: (&str, &str) = ("content-type", "multipart/form-data; boundary=b");

/// Each of these holds `{"name":"Renée"}`, as the reference encoders write it. The first has two frames.
const ZSTD: &str = "28b52ffd04584100007b226e616d65223a4261a29d28b52ffd04584900002252656ec3a965227d238fd603";
const ZSTD_WINDOW_OF_128_MIB: &str = "28b52ffd04888900007b226e616d65223a2252656ec3a965227d438ffa8c";
const BROTLI: &str = "0b08807b226e616d65223a2252656ec3a965227d03";
const BROTLI_WINDOW_OF_1_GIB: &str = "111e2000027b226e616d65223a2252656ec3a965227d03";
const BROTLI_OF_17_MIB: &str = "cfffff7f002440e2b14072efffebffff014800c46101e8de3f00";

type Headers<'a> = &'a [(&'a str, &'a str)];

fn unhex(text: &str) -> Vec<u8> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap()).collect()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A multipart body with the boundary `b`. Each part has what follows `form-data; ` in its head, and its content.
fn multipart(parts: &[(&str, &[u8])]) -> Vec<u8> {
    let part = |(head, content): &(&str, &[u8])| {
        [format!("--b\r\nContent-Disposition: form-data; {head}\r\n\r\n").as_bytes(), content, b"\r\n"].concat()
    };
    parts.iter().flat_map(part).chain(*b"--b--\r\n").collect()
}

fn with_request<T>(headers: Headers<'_>, body: &[u8], read: impl FnOnce(Request<'_>) -> T) -> T {
    let headers: HeaderMap =
        headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
    read(Request { method: "POST", headers: &headers, target: "/?good=%C3%A9&bad=%E9", sender: "", body })
}

/// What a template makes of the message, or the cause of its failure.
fn rendered(text: &str, headers: Headers<'_>, body: &[u8]) -> Result<String, String> {
    let source = TemplateSource { body: Some(BodySource::Text(text)), ..TemplateSource::default() };
    let template = RequestTemplate::compile(source, &HubSources::default()).unwrap();
    let url = "http://receiver.test".parse().unwrap();
    with_request(headers, body, |request| {
        let message = Message { request, id: uuid::Uuid::nil(), accepted_millis: 0 };
        let rendered = template.render(&url, message, &Allowance::until(&|| false));
        rendered.map(|request| request.body.unwrap()).map_err(|error| error.to_string())
    })
}

/// Whether the message meets this entry, or why that is undecided.
fn meets(criterion: Criterion, headers: Headers<'_>, body: &[u8]) -> Result<bool, String> {
    let filter = Arc::new(Filter { include: vec![criterion], exclude: Vec::new() });
    let route = Route::of(filter);
    let router = Router::new(&HubSources::default(), vec![route]);
    let route = |request: Request<'_>| router.route(&router.fields(request), &Allowance::until(&|| false)).unwrap();
    match with_request(headers, body, route).matches.pop().map(|found| found.standing) {
        Some(Standing::Undecided(error)) => Err(error.to_string()),
        standing => Ok(standing.is_some()),
    }
}

fn cel(source: &str) -> Criterion {
    Criterion::Cel(Expression::compile(source).unwrap())
}

fn acme() -> Criterion {
    Criterion::Company { id: "acme".into(), applications: None }
}

#[test]
fn json_is_read_in_its_charset_and_through_its_compression() {
    let latin_1 = ("content-type", "application/json; Charset=\"ISO-8859-1\"");
    let cases: [(Headers<'_>, Vec<u8>); 8] = [
        (&[latin_1], b"{\"name\":\"Ren\xe9e\"}".into()),
        (&[latin_1], "\u{feff}{\"name\":\"Renée\"}".into()),
        (&[latin_1, ("content-encoding", "x-gzip")], gzip(b"{\"name\":\"Ren\xe9e\"}")),
        (&[("content-type", "application/json;charset=us-ascii")], "{\"name\":\"Renée\"}".into()),
        (&[JSON, ("content-encoding", "UTF-8")], "{\"name\":\"Renée\"}".into()),
        (&[JSON, ("content-encoding", "zstd")], unhex(ZSTD)),
        (&[], unhex(ZSTD)),
        (&[JSON, ("content-encoding", "br")], unhex(BROTLI)),
    ];
    for (headers, body) in cases {
        assert_eq!(rendered("${body.name}", headers, &body).as_deref(), Ok("Renée"), "{headers:?}");
        assert_eq!(meets(cel("body.name == 'Renée'"), headers, &body), Ok(true), "{headers:?}");
    }
}

#[test]
fn a_form_is_read_in_its_charset() {
    let latin_1 = ("content-type", "application/x-www-form-urlencoded; charset=latin1");
    let in_latin_1 = "name=\"name\"\r\nContent-Type: text/plain; charset=latin1";
    let cases: [(Headers<'_>, Vec<u8>); 6] = [
        (&[latin_1], "name=Ren%E9e".into()),
        (&[latin_1], b"name=%52en\xe9e".into()),
        (&[FORM], "name=Ren%E9e&_charset_=windows-1252".into()),
        (&[MULTIPART], multipart(&[("name=\"name\"", "Renée".as_bytes())])),
        (&[MULTIPART], multipart(&[(in_latin_1, b"Ren\xe9e")])),
        (&[MULTIPART], multipart(&[("name=\"name\"", b"Ren\xe9e"), ("name=\"_charset_\"", b"latin1")])),
    ];
    for (headers, body) in cases {
        assert_eq!(rendered("${form.name}", headers, &body).as_deref(), Ok("Renée"), "{}", body.escape_ascii());
    }
}

#[test]
fn a_multipart_form_gives_its_text_fields_and_the_json_that_it_carries() {
    let file: (&str, &[u8]) = ("name=\"photo\"; filename=\"a.png\"", b"\x89PNG\0\xff");
    let body = multipart(&[("name=\"to\"", b"a\r\nb"), file, ("name=\"data\"", br#"{"companyId":"acme"}"#)]);
    let fields = r#"{"data":"{\"companyId\":\"acme\"}","to":"a\r\nb"}"#;
    assert_eq!(rendered("${form}", &[MULTIPART], &body).as_deref(), Ok(fields));
    assert_eq!(meets(cel("body.companyId == 'acme'"), &[MULTIPART], &body), Ok(true));
    assert_eq!(meets(acme(), &[MULTIPART], &body), Ok(true));
}

#[test]
fn a_body_that_is_not_what_it_claims_or_is_beyond_a_limit_decides_nothing() {
    let encoded = |name| [("content-encoding", name)];
    let mut wrong_checksum = unhex(ZSTD);
    *wrong_checksum.last_mut().unwrap() ^= 1;
    let cases: [(Headers<'_>, Vec<u8>, &str); 15] = [
        (&[("content-type", "application/x-ndjson")], "{\"name\":1}\n{\"name\":2}\n".into(), "one JSON value"),
        (&[("content-type", "Application/Problem+JSON")], "{\"name\":".into(), "one JSON value"),
        (&[JSON], b"{\"name\":\"Ren\xe9e\"}".into(), "not valid UTF-8"),
        (&[], b"{\"name\":\"Ren\xe9e\"}".into(), "not valid UTF-8"),
        (&[FORM], "data=%7B%22name%22:%22Ren%E9e%22%7D".into(), "not valid UTF-8"),
        (&[("content-type", "application/json; charset=klingon")], "{}".into(), "charset"),
        (&[MULTIPART], multipart(&[("name=\"a\"", b"1")])[..50].into(), "multipart"),
        (&encoded("gzip"), gzip(b"{}")[..12].into(), "not valid gzip"),
        (&encoded("snappy"), "{}".into(), "Content-Encoding other than"),
        (&encoded("zstd"), wrong_checksum, "not valid zstd"),
        (&encoded("zstd"), unhex(ZSTD_WINDOW_OF_128_MIB), "not valid zstd"),
        (&encoded("br"), unhex(BROTLI_WINDOW_OF_1_GIB), "not valid Brotli"),
        (&encoded("br"), unhex(BROTLI)[..9].into(), "not valid Brotli"),
        (&encoded("br"), unhex(BROTLI_OF_17_MIB), "16 MiB"),
        (&[], gzip(&[b' '; 1 << 20]).repeat(17), "16 MiB"),
    ];
    for (headers, body, cause) in cases {
        let filtered =
            [cel("body.name == 'a'"), cel("company == 'acme'"), acme()].map(|entry| meets(entry, headers, &body));
        for failure in filtered.into_iter().map(Result::err).chain([rendered("${body}", headers, &body).err()]) {
            assert!(failure.as_ref().is_some_and(|failure| failure.contains(cause)), "{headers:?}: {failure:?}");
        }
        assert_eq!(meets(cel("path == '/'"), headers, &body), Ok(true));
    }
}

#[test]
fn a_body_that_is_not_json_and_does_not_claim_to_be_meets_nothing() {
    let cases: [(Headers<'_>, &[u8]); 7] = [
        (&[], b"{\"name\":"),
        (&[JSON], b""),
        (&[("content-type", "text/plain")], b"disk is full"),
        (&[("content-type", "text/xml")], b"<name>a</name>"),
        (&[("content-type", "application/x-protobuf")], b"\x0a\x03\xff\xfea=1"),
        (&[], b"\x1f\x8b\xff=\x00"),
        (&[FORM], b"x=1&data=text"),
    ];
    for (headers, body) in cases {
        for entry in [cel("body.name == 'a'"), cel("form.name == 'a'"), cel("ce.type == 'a'"), acme()] {
            assert_eq!(meets(entry, headers, body), Ok(false), "{}", body.escape_ascii());
        }
    }
}

#[test]
fn a_company_is_undecided_only_if_it_was_not_found_whole() {
    assert_eq!(meets(acme(), &[JSON], b"{\"companyId\":\"acme\",\"name\":\"Ren\xe9e\"}"), Ok(true));
    assert_eq!(meets(acme(), &[JSON, ("x-ri-cid", "other")], b"{"), Ok(false));
    let undecided = meets(acme(), &[JSON], b"{\"companyId\":\"acm\xe9\"}");
    assert_eq!(undecided.unwrap_err(), "include[0].company: the message has text that is not valid UTF-8");
    assert!(meets(acme(), &[("content-type", "text/xml")], b"<a><b></a>").unwrap_err().contains("XML"));
    assert!(meets(acme(), &[], "[".repeat(200).as_bytes()).unwrap_err().contains("nested too deeply"));
}

#[test]
fn a_value_that_cannot_be_read_fails_only_what_uses_it() {
    let event = [("ce-specversion", "1.0"), ("ce-good", "%C3%A9"), ("ce-bad", "%E9")];
    let cases: [(&str, Headers<'_>, &str); 4] = [
        ("query", &[], ""),
        ("form", &[FORM], "good=%C3%A9&bad=%E9"),
        ("ce", &event, ""),
        ("body", &[JSON], r#"{"good": "\u00e9", "bad": "cut \ud83d"}"#),
    ];
    for (variable, headers, body) in cases {
        let rendered = |expression: &str| rendered(&expression.replace('V', variable), headers, body.as_bytes());
        assert_eq!(rendered("${V.good}").as_deref(), Ok("é"));
        for expression in ["${V.bad}", "${V}", "${V.?bad}", "${V.?bad.orValue('')}", "${V.map(name, V[name])}"] {
            assert!(rendered(expression).is_err(), "{variable}: {expression}");
        }
    }
    assert!(meets(cel("query.bad == 'é'"), &[], b"").is_err());
}

#[test]
fn a_body_that_is_no_form_is_never_sent_as_an_empty_one() {
    assert!(rendered("${form}", &[JSON], b"{\"a\":1}").unwrap_err().ends_with("cannot be read as a form"));
    assert_eq!(rendered("${form.?a.orValue(body.a)}", &[JSON], b"{\"a\":1}").as_deref(), Ok("1"));
}

#[test]
fn a_template_may_look_for_a_form_and_may_make_nothing_of_one_that_is_not_there() {
    for whole in ["${json.encode(form)}", "${{'fields': form}}", "${form.map(name, name)}", "${true ? form : body}"] {
        assert!(rendered(whole, &[], b"[1]").unwrap_err().ends_with("cannot be read as a form"), "{whole}");
    }
    let from_curl = [("content-type", "application/x-www-form-urlencoded")];
    for test in
        ["size(form) > 0", "form != {}", "'a' in form", "has(form.a)", "form.?a.hasValue()", "form.exists(a, true)"]
    {
        let sent = rendered(&format!("${{{test} ? form : body}}"), &from_curl, br#"["&a=b"]"#);
        assert_eq!(sent.as_deref(), Ok(r#"["&a=b"]"#), "{test}");
    }
}

#[test]
fn lines_of_json_that_curl_calls_a_form_carry_no_body() {
    let from_curl = [("content-type", "application/x-www-form-urlencoded")];
    let sent = rendered("${body}", &from_curl, b"{\"u\":\"/x?a=1&data=42&b=2\"}\n{}");
    assert!(sent.unwrap_err().ends_with("cannot be read as JSON"));
}

#[test]
fn an_element_with_text_of_its_own_has_that_of_its_children_too() {
    let body = b"<All> <Note>Do <b>not</b> ship</Note> <Call>Ask <b>Bob</b></Call> </All>";
    let text = rendered("${xml('Note')}; ${xml('Call')}; ${xml('b')}; ${xml('All', 'none')}", &[], body);
    assert_eq!(text.as_deref(), Ok("Do not ship; Ask Bob; not; none"));
}

#[test]
fn an_answer_is_inflated_as_far_as_it_goes_and_read_in_its_charset() {
    let text = |headers: Headers<'_>, body: &[u8]| {
        with_request(headers, body, |answer| super::answer_text(answer.headers, answer.body, 100))
    };
    let gzipped = [("content-encoding", "gzip"), ("content-type", "text/plain; charset=latin1")];
    let whole = gzip(b"refus\xe9");
    assert_eq!(text(&gzipped, &whole), "refusé");
    assert_eq!(text(&gzipped, &whole[..whole.len() - 8]), "refusé");
    assert_eq!(text(&gzipped, b"plain"), "plain");
    assert_eq!(text(&[], b"t\x000\0k\0e\0n\0"), "t0ken");
    assert_eq!(text(&gzipped, &gzip(&[b'a'; 1 << 20])).len(), 101);
    assert_eq!(text(&[("content-encoding", "br")], &unhex(BROTLI)), r#"{"name":"Renée"}"#);
    assert_eq!(text(&[("content-encoding", "zstd")], &unhex(ZSTD)), r#"{"name":"Renée"}"#);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_form_gives_back_any_text_in_any_charset_that_has_it(
        text in "[a-z&=+% é€яあ]{0,8}",
        label in prop::sample::select(vec!["utf-8", "latin1", "koi8-r", "shift_jis"]),
    ) {
        let (bytes, _, is_unmappable) = encoding_rs::Encoding::for_label(label.as_bytes()).unwrap().encode(&text);
        if !is_unmappable {
            let content_type = format!("{}; charset={label}", FORM.1);
            let body = format!("a={}", String::from_iter(form_urlencoded::byte_serialize(&bytes)));
            prop_assert_eq!(rendered("${form.a}", &[("content-type", &content_type)], body.as_bytes()), Ok(text));
        }
    }

    #[test]
    fn no_bytes_reach_a_receiver_as_a_replacement_character(bytes in prop::collection::vec(any::<u8>(), 0..6)) {
        let escaped = String::from_iter(form_urlencoded::byte_serialize(&bytes));
        for (template, header, body) in [
            ("${body}", JSON, [b"[\"", &bytes[..], b"\"]"].concat()),
            ("${form}", FORM, [b"a=", &bytes[..]].concat()),
            ("${form}", FORM, format!("a={escaped}").into_bytes()),
            ("${form}", MULTIPART, multipart(&[("name=\"a\"", &bytes)])),
        ] {
            let sent = rendered(template, &[header], &body).unwrap_or_default();
            prop_assert!(!sent.contains(char::REPLACEMENT_CHARACTER), "{}", sent);
        }
    }
}
