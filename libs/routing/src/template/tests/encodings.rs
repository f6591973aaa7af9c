//! Forms, and reading XML, text, base64 and JSON inside a string.

use serde_json::json;

use super::*;

fn form<'a>(fields: &[(&'a str, &'a str)]) -> TemplateSource<'a> {
    TemplateSource { body: Some(BodySource::Form(fields.into())), ..TemplateSource::default() }
}

#[test]
fn a_form_encodes_each_value_so_that_none_adds_a_field() {
    let source = form(&[("To", "${body.to}"), ("note", "${body.?note}"), ("a b", "é ${body.n}")]);
    let rendered = with_body(r#"{"to": "+1&From=x", "n": 12345678901234567890123}"#).render(source).unwrap();
    assert_eq!(rendered.body.unwrap(), "To=%2B1%26From%3Dx&a+b=%C3%A9+12345678901234567890123");
    assert_eq!(rendered.headers["content-type"], "application/x-www-form-urlencoded");
    assert!(refusal(form(&[("${id}", "a")])).contains("needs a fixed name"));
}

#[test]
fn json_inside_base64_is_read_with_its_digits() {
    let document = json!({"data": "${json.decode(base64.decode(body.data))}", "again": "${json.encode([body.n])}"});
    let body = r#"{"data": "eyJuIjogMTIzNDU2Nzg5MDEyMzQ1Njc4OTAxMjN9", "n": "\""}"#;
    let expected = r#"{"again":"[\"\\\"\"]","data":{"n":12345678901234567890123}}"#;
    assert_eq!(new_body(json(&document), body).unwrap(), expected);
    assert_eq!(new_body(text("${base64.encode(raw)} ${string(base64.decode('w6k'))}"), "é").unwrap(), "w6k= é");
}

#[test]
fn xml_gives_an_elements_text_or_the_default() {
    let body = "<s:Order xmlns:s='a'><Id>A&amp;1</Id><Line><Id>2</Id></Line></s:Order>";
    let source = "${xml('Order/Id')} ${xml('Line/Id')} ${xml('Note', 'none')}";
    assert_eq!(new_body(text(source), body).unwrap(), "A&1 2 none");
    assert!(refusal(text("${xml('s:Order/Id')}")).contains("with no prefix"));
}

#[test]
fn what_cannot_be_read_fails_with_its_cause() {
    for (source, body, cause) in [
        ("${xml('Note')}", "<a/>", "no such element"),
        ("${xml('Note', '')}", "{}", "is not XML"),
        ("${json.decode(raw)}", "{", "not JSON"),
        ("${base64.decode(raw)}", "a b", "not base64"),
        ("${string(base64.decode(raw))}", "/w==", "not UTF-8"),
    ] {
        let error = new_body(text(source), body).unwrap_err();
        assert!(error.contains(cause), "{source}: {error}");
    }
    let body = "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n1\r\n--b--\r\n";
    let multipart = Case { headers: &[("content-type", "multipart/form-data; boundary=b")], ..with_body(body) };
    assert!(multipart.render(text("${raw}")).err().unwrap().contains("is not text"));
}
