//! What a template may be, cost and produce.

use serde_json::json;

use super::*;

#[test]
fn each_output_has_a_limit() {
    let body = json!({"line": "a".repeat(9000), "wide": "é".repeat(2000), "page": "\"".repeat(1 << 20)}).to_string();
    let failure = |source| with_body(&body).render(source).err().unwrap();
    let query = TemplateSource { query: vec![("q", "${body.wide}")], ..TemplateSource::default() };

    assert!(failure(header("x-a", "${body.line}")).ends_with("larger than its limit of 8 KiB"));
    assert_eq!(failure(path("/${body.wide}")), "path: makes the URL longer than its limit of 8 KiB");
    assert_eq!(failure(query), "query: makes the URL longer than its limit of 8 KiB");
    let pages = "${body.page}".repeat(17);
    assert!(failure(text(&pages)).ends_with("larger than its limit of 16 MiB"));
    // Escaping doubles each page.
    let escaped = json!(vec!["${body.page}"; 8]);
    assert!(failure(json(&escaped)).ends_with("larger than its limit of 16 MiB"));
}

#[test]
fn a_template_has_a_limit_on_its_expressions_and_its_depth() {
    assert_eq!(refusal(text(&"${id}".repeat(257))), "text: a request may have 256 expressions in all");
    let deep = (0..33).fold(json!(1), |inner, _| json!([inner]));
    assert_eq!(refusal(json(&deep)), "json: nests more than 32 levels deep");
}

#[test]
fn all_expressions_share_one_budget() {
    // Each search takes about 8,000 steps, so the expression takes about 33 million.
    let search = "${lists.range(4000).exists(n, body.contains('b'))}";
    let body = json!("a".repeat(1 << 20)).to_string();
    assert_eq!(new_body(text(search), &body).as_deref(), Ok("false"));
    assert!(new_body(text(&search.repeat(2)), &body).unwrap_err().ends_with("its budget of 50 million steps"));
}

#[test]
fn an_allowance_interrupts_costly_work_and_large_output_but_no_ordinary_template() {
    let body = json!({"list": Vec::from_iter(0..300), "text": "a".repeat(4000)}).to_string();
    let within = |source, allowance| with_body(&body).render_within(source, &allowance).err();
    let copies = "${body.text}".repeat(100);

    assert_eq!(within(text("${body.text} ${size(body.list)}"), Allowance::steps(10_000)), None);
    for source in ["${body.list.all(a, body.list.all(b, a + b >= 0))}", &copies] {
        assert_eq!(within(text(source), Allowance::steps(10_000)), Some(RenderError::Interrupted));
        assert_eq!(within(text(source), Allowance::steps(2_000_000)), None);
        assert_eq!(
            within(text(source), Allowance::steps(2_000_000).or_until(&|| true)),
            Some(RenderError::Interrupted)
        );
    }
}

#[test]
fn only_a_template_that_reads_a_large_body_is_slow_to_read() {
    let body = vec![b' '; 1 << 20];
    let request = Request { method: "POST", headers: &HeaderMap::new(), target: "/", sender: "", body: &body };
    let is_slow = |source| RequestTemplate::compile(source, &HubSources::default()).unwrap().is_slow_to_read(&request);
    assert!(is_slow(path("/${body.id}")));
    assert!(!is_slow(path("/${query.id}")));
}

#[test]
fn a_body_that_cannot_be_read_whole_is_never_sent_as_null() {
    let too_deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for (source, body, cause) in [
        ("${body}", "disk is full", "cannot be read as JSON"),
        ("${body.?x}", "disk is full", "cannot be read as JSON"),
        ("${body}", &too_deep, "nested too deeply"),
    ] {
        assert!(with_body(body).render(text(source)).err().unwrap().contains(cause), "{source}");
    }
}
