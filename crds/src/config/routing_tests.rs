//! Routing, from the spec that a user writes to the destinations that get a message.

use std::io::Write;
use std::sync::Arc;

use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use http::HeaderMap;
use proptest::prelude::*;
use serde_json::{Value, json};
use waystation_routing::budget::Allowance;
use waystation_routing::{Fields, Match, Request, Router, Routing, Standing, Verdict};

use super::{DestinationConfig, Settings};

fn compile(mut spec: Value) -> Result<Arc<DestinationConfig>, crate::Invalid> {
    spec["url"] = "http://receiver.test".into();
    DestinationConfig::compile("ns", "d", &serde_json::from_value(spec).unwrap(), &Settings::default()).map(Arc::new)
}

fn router(specs: impl IntoIterator<Item = Value>) -> Router {
    super::router(&Settings::default(), &Vec::from_iter(specs.into_iter().map(|spec| compile(spec).unwrap())))
}

fn route(router: &Router, fields: &Fields<'_>) -> Routing {
    router.route(fields, &router.ordinary_allowance()).unwrap()
}

fn headers(pairs: &[(&str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

fn request<'a>(headers: &'a HeaderMap, body: &'a [u8]) -> Request<'a> {
    Request { method: "POST", headers, target: "/in?kind=a%20b", sender: "shop", body }
}

fn company(pairs: &[(&str, &str)], body: &[u8]) -> Option<String> {
    router([]).fields(request(&headers(pairs), body)).company().unwrap_or_default().map(String::from)
}

#[test]
fn a_company_is_found_in_each_kind_of_body() {
    let soap = "<s:E xmlns:s='x'><MessageCache><Id>no</Id>\
                <Business><CompanyId> a&amp;b </CompanyId></Business></MessageCache></s:E>";
    for text in [r#"{"x":{"companyId":"no"},"companyId":"a&b"}"#, "n=1&data=%7B%22companyId%22:%22a%26b%22%7D", soap] {
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
        let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
        let mut raw = DeflateEncoder::new(Vec::new(), Compression::fast());
        gzip.write_all(&utf16).and(zlib.write_all(text.as_bytes())).and(raw.write_all(text.as_bytes())).unwrap();
        for body in [format!("\u{feff}{text}").into_bytes(), utf16, gzip.finish().unwrap(), zlib.finish().unwrap()] {
            assert_eq!(company(&[], &body).as_deref(), Some("a&b"), "{text}");
        }
        assert_eq!(company(&[("content-encoding", "deflate")], &raw.finish().unwrap()).as_deref(), Some("a&b"));
    }
}

#[test]
fn a_body_that_cannot_be_read_has_no_fields() {
    let deep = format!(r#"{{"companyId":"a","x":{}{}}}"#, "[".repeat(200), "]".repeat(200));
    let entity =
        "<!DOCTYPE x [<!ENTITY e 'a'>]><MessageCache><Business><CompanyId>&e;</CompanyId></Business></MessageCache>";
    let cut_short = "<MessageCache><Business><CompanyId>a</CompanyId>";
    for body in [r#"{"companyId":"a""#, r#"{"companyId":"a"} x"#, &deep, entity, cut_short] {
        assert_eq!(company(&[], body.as_bytes()), None, "{body}");
    }
}

#[test]
fn numbers_are_read_as_written() {
    assert_eq!(company(&[], br#"{"companyId": 9007199254740993}"#).as_deref(), Some("9007199254740993"));
}

#[test]
fn the_body_is_left_alone_unless_a_rule_needs_it() {
    let router = router([json!({"include": [{"company": "a"}]}), json!({"include": [{"cel": "path == '/in'"}]})]);
    for (headers, read) in [(headers(&[("x-ri-cid", "a")]), false), (headers(&[]), true)] {
        let fields = router.fields(request(&headers, br#"{"companyId":"a"}"#));
        assert_eq!((route(&router, &fields).matches.len(), fields.has_read_body()), (2, read));
    }
}

#[test]
fn expressions_see_every_variable_and_a_failure_is_undecided() {
    let all = "headers['x-tag'] == '1, 2' && query.kind == 'a b' && path == '/in' && sender == 'shop' \
               && company == 'a' && application == '' && body.n + 1 == 3 && body.list.exists(x, x > 1.5)";
    let router = router([all, "body.missing == 1", "body.n"].map(|cel| json!({"include": [{"cel": cel}]})));
    let headers = headers(&[("x-tag", "1"), ("x-tag", "2")]);
    let routing = route(&router, &router.fields(request(&headers, br#"{"companyId":"a","n":2,"list":[1,2]}"#)));
    let [matched, undecided] = &routing.matches[..] else { panic!("{routing:?}") };
    assert_eq!(*matched, Match { destination: 0, key: None, standing: Standing::Matched });
    assert!(matches!(undecided, Match { destination: 2, standing: Standing::Undecided(_), .. }));
}

fn verdict(expressions: &[&str], body: &str) -> Verdict {
    let router = router(expressions.iter().map(|cel| json!({"include": [{"cel": cel}]})));
    let headers = headers(&[]);
    let fields = router.fields(request(&headers, body.as_bytes()));
    router.explain(&fields, &Allowance::until(&|| false)).unwrap().remove(0)
}

#[test]
fn an_expression_sees_all_that_it_reads_of_the_body() {
    let body = r#"{"a":0,"a":1,"b":{"c":[-2,2.5,null,"\u00e9"]},"big":18446744073709551615,"on":true}"#;
    for cel in [
        "body.a == 1 && type(body.a) == int && type(body.big) == uint && body.on",
        "has(body.b) && !has(body.c) && body.b.c == [-2, 2.5, null, 'é']",
        "body.a == 1 && size(body) == 4",
        "body['b'].c[0] == -2 && 'on' in body",
        "body.exists(name, name == 'big')",
        "[body.b].all(body, has(body.c)) && body.on",
    ] {
        assert_eq!(verdict(&[cel], body), Verdict { included_by: Some(0), ..Verdict::default() }, "{cel}");
    }
}

#[test]
fn a_declared_form_has_its_fields_whatever_comes_before_them() {
    let router = router([json!({"exclude": [{"cel": "form.role == 'admin'"}]})]);
    let headers = headers(&[("content-type", "application/x-www-form-urlencoded")]);
    let is_let_through =
        |body: &str| route(&router, &router.fields(request(&headers, body.as_bytes()))).matches.len() == 1;
    for front in ["a=1", "=x", "first name=x", "{}", "<a>"] {
        assert!(!is_let_through(&format!("{front}&role=admin")), "{front}");
        assert!(is_let_through(&format!("{front}&role=user")), "{front}");
    }
}

#[test]
fn a_tenants_ordering_key_tells_nothing_of_a_signature() {
    for source in [json!({"header": "X-Hub-Signature-256"}), json!({"cel": "headers['x-hub-signature-256']"})] {
        let spec = serde_json::from_value(json!({"url": "http://h", "ordering": {"key": [source]}})).unwrap();
        let settings = Settings::compile(&serde_yaml::from_str("tenants: [{namespace: team}]").unwrap()).unwrap();
        let in_namespace = |namespace| DestinationConfig::compile(namespace, "d", &spec, &settings).unwrap().into();
        let router = super::router(&settings, &["hub", "team"].map(in_namespace));

        let [one, other] = ["a", "b"].map(|signature| {
            let headers = headers(&[("x-hub-signature-256", signature)]);
            route(&router, &router.fields(request(&headers, b""))).matches
        });

        assert_eq!([one[0].key == other[0].key, one[1].key == other[1].key], [false, true], "{source}");
    }
}

#[test]
fn a_key_that_reads_too_much_of_a_body_spoils_no_other() {
    let keyed_by = |cel: &str| json!({"ordering": {"key": [{"cel": cel}]}});
    let router = router([keyed_by("body.customer"), keyed_by("string(size(body.items))")]);
    let headers = headers(&[]);

    let [short, long] = [1, 300_000].map(|items| {
        let body = json!({"customer": "c", "items": vec![0; items]}).to_string();
        route(&router, &router.fields(request(&headers, body.as_bytes()))).matches[0].key
    });

    assert_eq!(short, long);
}

#[test]
fn a_key_that_reads_too_much_of_a_body_spoils_no_other_tenants() {
    let tenants = "tenants: [{namespace: one}, {namespace: two}, {namespace: greedy}]";
    let settings = Settings::compile(&serde_yaml::from_str(tenants).unwrap()).unwrap();
    let keyed_by = |(namespace, cel): (&str, &str)| {
        let spec = serde_json::from_value(json!({"url": "http://h", "ordering": {"key": [{"cel": cel}]}})).unwrap();
        DestinationConfig::compile(namespace, "d", &spec, &settings).unwrap().into()
    };
    let headers = headers(&[]);
    for greedy in ["greedy", "hub"] {
        let keys = [
            ("one", "body.customer"),
            ("two", "body.order.id"),
            ("one", "body.order.id"),
            (greedy, "string(size(body.items))"),
        ];
        let router = super::router(&settings, &keys.map(keyed_by));

        let [short, long] = [1, 150_000].map(|count| {
            let items = vec![0; count];
            let body = json!({"customer": "c", "order": {"id": 7, "lines": items}, "items": items}).to_string();
            let fields = router.fields(request(&headers, body.as_bytes()));
            let is_costly = router.route(&fields, &router.ordinary_allowance()).is_err();
            assert_eq!(is_costly, count > 1, "{greedy}");
            let matches = router.route(&fields, &Allowance::until(&|| false)).unwrap().matches;
            [0, 1, 2].map(|position| matches.iter().find(|found| found.destination == position).unwrap().key)
        });

        assert_eq!(short, long, "{greedy}");
    }
}

#[test]
fn no_member_name_makes_a_string_into_a_document() {
    assert!(verdict(&["type(body) == map"], r#"{"$serde_json::private::RawValue":"[1]"}"#).matches());
}

#[test]
fn costly_or_misspelt_expressions_are_refused() {
    let nested = "body.all(a, body.all(b, body.all(c, true)))";
    for (cel, cause) in [
        (nested.to_owned(), "nests macros"),
        ("header.a == 'b'".into(), "reads `header`"),
        (format!("1{} == 1", " + 1".repeat(80)), "levels deep"),
        (format!("{}true{}", "(".repeat(2000), ")".repeat(2000)), "not valid CEL"),
    ] {
        let invalid = compile(json!({"include": [{"cel": cel}]})).err().unwrap();
        assert!(invalid.cause.contains(cause), "{invalid}");
    }
}

#[test]
fn a_key_is_its_values_kept_apart() {
    let router = router([json!({"ordering": {"key": [{"header": "a"}, {"json": "/b/0"}]}})]);
    let key = |a, body: &str| {
        let headers = headers(&[("a", a)]);
        route(&router, &router.fields(request(&headers, body.as_bytes()))).matches[0].key.unwrap()
    };
    assert_ne!(key("xy", r#"{"b":["z"]}"#), key("x", r#"{"b":["yz"]}"#));
    assert_eq!(key("x", r#"{"b":[""]}"#), key("x", "not json"));
}

#[test]
fn a_key_is_hashed_as_it_is_stored() {
    let router = router([json!({"ordering": {"key": [{"header": "a"}, {"json": "/b"}]}})]);
    let headers = headers(&[("a", "x")]);
    let routing = route(&router, &router.fields(request(&headers, br#"{"b": 1.50}"#)));
    assert_eq!(routing.matches[0].key, Some(0xc0d2_f1ec_60d5_de72_9e50_e756_bf4f_dd1d));
}

#[test]
fn a_flaw_names_its_field_and_does_not_stop_the_filter() {
    let typo = "path == '/in' || path.startswith('/a')";
    let spec = json!({"include": [{"cel": "true"}, {"cel": "path"}], "exclude": [{"cel": typo}]});
    let flaws = compile(spec.clone()).unwrap().flaws().to_vec();
    let fields = Vec::from_iter(flaws.iter().map(|flaw| (flaw.invalid.field.as_str(), flaw.text.as_deref().unwrap())));
    assert_eq!(fields, [("spec.include[1].cel", "path"), ("spec.exclude[0].cel", typo)]);
    assert!(flaws[1].invalid.cause.ends_with("did you mean `startsWith`?"));

    let router = router([spec]);
    assert_eq!(route(&router, &router.fields(request(&headers(&[]), b""))), Routing::default());
}

#[test]
fn a_missing_key_does_not_hide_another_entrys_error() {
    let router = router([json!({"include": [{"cel": "body.absent"}, {"cel": "body.n.startsWith('a')"}]})]);
    let routing = route(&router, &router.fields(request(&headers(&[]), br#"{"n": 1}"#)));
    let Standing::Undecided(error) = &routing.matches[0].standing else { panic!("{routing:?}") };
    assert_eq!(error.to_string(), "include[1].cel: `startsWith` does not take (int, string)");
}

type Entries = Option<Vec<(u8, Option<Vec<u8>>)>>;

fn entries() -> impl Strategy<Value = Entries> {
    prop::option::of(prop::collection::vec((0..3_u8, prop::option::of(prop::collection::vec(0..3_u8, 1..3))), 1..4))
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn what_other_filters_read_changes_no_verdict(
        members in prop::collection::vec((
            "[abc]",
            prop::sample::select(vec!["1", "[1]", r#"{"a":1}"#, r#""x""#, "1e999", r#"["\ud800"]"#, "[1,]"]),
        ), 0..4),
        cel in prop::sample::select(vec!["body.a == 1", "has(body.a)", "body.b.a == body.a", "body.c.all(x, x == 1)"]),
    ) {
        let members: Vec<_> = members.iter().map(|(name, value)| format!(r#""{name}":{value}"#)).collect();
        let body = format!("{{{}}}", members.join(","));
        prop_assert_eq!(verdict(&[cel], &body), verdict(&[cel, "size(body) > 0"], &body));
    }

    #[test]
    fn the_router_agrees_with_a_plain_reading_of_the_rules(
        lists in prop::collection::vec((entries(), entries()), 0..6),
        (from, application) in (0..4_u8, 0..4_u8),
    ) {
        let guid = |n: u8| uuid::Uuid::from_u128(0xabc + u128::from(n));
        let written = |list: &Entries| list.as_ref().map(|list| list.iter().map(|(company, applications)| json!({
            "company": guid(*company).simple().to_string(),
            "applications": applications.as_ref().map(|ids| ids.iter().map(u8::to_string).collect::<Vec<_>>()),
        })).collect::<Vec<_>>());
        let met = |list: &Entries| list.as_ref().map(|list| {
            let has_application = |ids: &Vec<u8>| ids.contains(&application);
            list.iter().any(|(company, ids)| *company == from && ids.as_ref().is_none_or(has_application))
        });
        let router = router(lists.iter().map(|(i, e)| json!({"include": written(i), "exclude": written(e)})));
        let company = format!("{{{:X}}}", guid(from));
        let headers = headers(&[("x-ri-cid", &company), ("x-ri-aid", &application.to_string())]);
        let routing = route(&router, &router.fields(request(&headers, b"")));
        let mut routed: Vec<_> = routing.matches.iter().map(|found| found.destination).collect();
        routed.sort();
        let expected = (0..lists.len()).filter(|&n| met(&lists[n].0) != Some(false) && met(&lists[n].1) != Some(true));
        prop_assert_eq!(routed, expected.collect::<Vec<_>>());
    }
}
