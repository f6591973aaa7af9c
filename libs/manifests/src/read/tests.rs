//! Files are read as kubectl reads them.

use serde_json::json;

use super::*;

fn error(spec: &str) -> String {
    let yaml = format!("apiVersion: {API_VERSION}\nkind: Destination\nmetadata: {{name: d}}\nspec: {spec}");
    match parse(yaml.as_bytes()).unwrap().remove(0).content {
        Content::Destination(spec) => spec.unwrap_err().to_string(),
        _ => unreachable!(),
    }
}

#[test]
fn a_misspelt_or_mistyped_field_is_named() {
    assert_eq!(error("{include: [{compny: a}]}"), "spec.include[0].compny: unknown field: did you mean `company`?");
    assert_eq!(
        error("{include: [{company: {CAFEBABE-0000}}]}"),
        "spec.include[0].company: invalid type: map, expected a string: put the value in quotes"
    );
}

#[test]
fn a_misplaced_credential_is_not_repeated() {
    assert_eq!(error("{auth: {bearer: hunter2}}"), "spec.auth.bearer: expected struct BearerAuth");
}

#[test]
fn other_kinds_are_passed_over_and_near_misses_are_not() {
    assert!(parse(b"---\n# nothing\n---\n{apiVersion: v1, kind: Service}").unwrap().is_empty());
    assert!(parse(b"{apiVersion: waystation.dev/v1, kind: Destination}").err().unwrap().contains("v1alpha1"));
}

#[test]
fn what_kubectl_refuses_is_not_taken_for_left_out() {
    let destination = |rest| format!("apiVersion: {API_VERSION}\nkind: Destination\n{rest}");
    for (file, cause) in [
        (destination("metadata: {name: d}\nspec: {errorGiveup: .inf}"), "spec.errorGiveup: a number must be finite"),
        (destination("metadata: {name: d, namespace: 2024}"), "metadata.namespace: must be text"),
        ("{kind: List, items: [], items: []}".into(), "items: is given twice"),
        ("{kind: List, item: []}".into(), "items: must be a list"),
        ("{kind: List, items: {kind: Destination}}".into(), "items: must be a list"),
    ] {
        let error = parse(file.as_bytes()).err().unwrap();
        assert!(error.contains(cause), "{error}");
    }
}

fn resource(kind: &str, rest: &str) -> Manifest {
    let version = if kind == "Secret" { "v1" } else { API_VERSION };
    parse(format!("apiVersion: {version}\nkind: {kind}\nmetadata: {{name: d}}\n{rest}").as_bytes()).unwrap().remove(0)
}

/// The resource's spec as JSON, and its warnings.
fn read_spec(kind: &str, spec: &str) -> (Value, Vec<String>) {
    let manifest = resource(kind, &format!("spec:\n{spec}"));
    let spec = match manifest.content {
        Content::Destination(spec) => json!(spec.unwrap()),
        Content::Settings(spec) => json!(spec.unwrap()),
        Content::Secret(_) | Content::RouteTest(_) => unreachable!(),
    };
    (spec, manifest.warnings.iter().map(Invalid::to_string).collect())
}

fn names(text: &str) -> Vec<String> {
    parse(text.as_bytes()).unwrap().iter().map(Manifest::to_string).collect()
}

#[test]
fn unquoted_booleans_and_numbers_are_those_of_yaml_1_1() {
    let (spec, warnings) = read_spec(
        "Destination",
        "  durable: no\n  suspend: ON\n  include: [{all: y}]\n  rateLimit: 1_0.5\n  timeout: 1_000\n  \
         errorRetry: 24:00\n  errorGiveup: 08\n  storage: {queue: 0X10000}\n  \
         dispatcher: {handlers: 010, pingRate: 1e3, maxQueueSize: 32.0}",
    );
    let expected = json!({
        "durable": false, "suspend": true, "include": [{"all": true}], "rateLimit": 10.5, "timeout": 1000,
        "errorRetry": "24:00", "errorGiveup": 8, "storage": {"queue": 65536},
        "dispatcher": {"handlers": 8, "pingRate": 1000, "maxQueueSize": 32},
    });
    assert_eq!((spec, warnings), (expected, vec![]));
    assert!(error("{durable: nO}").contains("expected a boolean"));
    assert!(error("{durable: 'false'}").contains("expected a boolean"));
    assert!(error("{rateLimit: '3'}").starts_with("spec.rateLimit: invalid type"));
}

#[test]
fn a_text_field_keeps_its_text() {
    let (spec, warnings) = read_spec("Destination", "  id: no\n  timeout: '10'\n  headers: {A: 007, B: 'on', Y: b}");
    assert_eq!(spec, json!({"id": "no", "timeout": "10", "headers": {"A": "007", "B": "on", "Y": "b"}}));
    assert_eq!(warnings, ["spec.headers.Y: kubectl reads this name as true, unless it is in quotes"]);

    let secret = resource("Secret", "stringData: {pin: 0123, unset: }");
    assert!(matches!(secret.content, Content::Secret(Ok(data)) if data == [("pin".into(), b"0123".into())].into()));
    assert_eq!(secret.warnings, []);
}

#[test]
fn a_value_that_is_valid_with_and_without_quotes_and_differs_is_refused() {
    for (spec, field, fix) in [
        ("{timeout: 010}", "spec.timeout", "with no zero in front"),
        ("{storage: {queue: '0100000'}}", "spec.storage.queue", "with no zero in front"),
        ("{request: {json: {x: no}}}", "spec.request.json.x", "write \"${'no'}\" for the text, or else false"),
        ("{request: {json: [{a: ['007']}]}}", "spec.request.json[0].a[0]", "\"${'007'}\" for the text, or else 7"),
    ] {
        let error = error(spec);
        assert!(error.starts_with(&format!("{field}: ")) && error.ends_with(fix), "{error}");
    }
}

#[test]
fn a_json_file_has_no_ambiguous_values() {
    let spec = json!({"timeout": "010", "request": {"json": {"y": "no", "<<": "007"}}});
    let file = json!({"apiVersion": API_VERSION, "kind": "Destination", "metadata": {"name": "d"}, "spec": spec});
    let manifest = parse(file.to_string().as_bytes()).unwrap().remove(0);
    assert!(matches!(manifest.content, Content::Destination(read) if json!(read.as_ref().as_ref().unwrap()) == spec));
    assert_eq!(manifest.warnings, []);
}

#[test]
fn a_field_with_no_value_is_left_out() {
    let read = read_spec("Destination", "  headers:\n  storage: ~\n  dispatcher: {handlers: null}\n  timeout:");
    assert_eq!(read, (json!({}), vec![]));
    assert_eq!(read_spec("Destination", "  headers: {A: , B: b}").0, json!({"headers": {"B": "b"}}));
    assert_eq!(error("{includ: }"), "spec.includ: unknown field: did you mean `include`?");
}

#[test]
fn a_list_whose_entries_are_commented_out_gives_a_warning() {
    for (kind, spec, field, consequence) in [
        ("Destination", "  include:\n  # - company: a", "spec.include", "every message is included"),
        ("Destination", "  exclude:\n  # - company: a", "spec.exclude", "no message is excluded"),
        (
            "Destination",
            "  include:\n  - company: a\n    applications:",
            "spec.include[0].applications",
            "every application",
        ),
        ("Destination", "  auth:\n    # bearer: {}", "spec.auth", "no credentials"),
        ("Destination", "  offlineStatuses:", "spec.offlineStatuses", "its default applies"),
        ("DispatchSettings", "  ingest:\n    senders:\n    # - name: a", "spec.ingest.senders", "anyone may post"),
        ("DispatchSettings", "  ingest:\n    # senders: []", "spec.ingest", "anyone may post"),
        ("DispatchSettings", "  tenants:", "spec.tenants", "trusted with everything"),
        ("DispatchSettings", "  tenants:\n  - namespace: a\n    senders:", "spec.tenants[0].senders", "every sender's"),
        ("DispatchSettings", "  egress:\n    deny:", "spec.egress.deny", "built-in rules"),
    ] {
        let (_, warnings) = read_spec(kind, spec);
        assert_eq!(warnings.len(), 1, "{spec}");
        assert!(warnings[0].starts_with(&format!("{field}: ")) && warnings[0].contains(consequence), "{warnings:?}");
    }
}

#[test]
fn anchors_merges_tags_and_repeated_keys_are_read() {
    let (spec, warnings) =
        read_spec("Destination", "  <<: [{id: a, durable: &b off}, {id: b, <<: {url: !u c}}]\n  suspend: *b");
    assert_eq!((spec, warnings), (json!({"id": "a", "durable": false, "suspend": false, "url": "c"}), vec![]));

    let (spec, warnings) = read_spec("Destination", "  id: a\n  id: b\n  url: c\n  <<: {url: d}");
    assert_eq!(spec, json!({"id": "b", "url": "c"}));
    assert!(warnings[0].starts_with("spec.id: is given twice") && warnings[1].starts_with("spec.url: kubectl"));
}

#[test]
fn free_form_json_is_read_as_kubectl_reads_it_and_a_name_that_kubectl_changes_has_a_warning() {
    let json = "{x: false, y: !text no, z: '12', none: null, 200: 1.5}";
    let (spec, warnings) = read_spec("Destination", &format!("  request: {{json: {json}}}"));
    assert_eq!(spec, json!({"request": {"json": {"x": false, "y": "no", "z": "12", "none": null, "200": 1.5}}}));
    assert_eq!(warnings, ["spec.request.json.y: kubectl reads this name as true, unless it is in quotes"]);
}

#[test]
fn two_resources_without_a_separator_are_refused() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: a}\n";
    assert!(parse(secret.repeat(2).as_bytes()).err().unwrap().contains("`---`"));
    assert_eq!(names(&format!("\u{feff}{secret}---\n\u{feff}{secret}---\n")), ["Secret a", "Secret a"]);
}

#[test]
fn lists_and_json_streams_hold_resources() {
    let secret =
        r#"{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "namespace": ""}, "x": "\ud83d\ude00"}"#;
    assert_eq!(names(&format!("{secret}{secret}\n\t{secret}\n")), ["Secret a"; 3]);
    assert_eq!(names(&format!(r#"{{"kind": "List", "items": [{secret}]}}"#)), ["Secret a"]);
    let typed = format!("apiVersion: {API_VERSION}\nkind: DestinationList\nitems:\n- metadata: {{name: b}}");
    assert_eq!(names(&typed), ["Destination b"]);
    assert!(parse(format!("{secret} {{").as_bytes()).is_err());
}

#[test]
fn a_kustomization_is_passed_over_and_a_resource_without_a_kind_is_not() {
    for text in [
        "resources: [a.yaml]",
        "kind: Kustomization",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component}",
    ] {
        assert!(names(text).is_empty(), "{text}");
    }
    assert_eq!(parse(b"metadata: {name: a}\nspec: {}").err().unwrap(), "document 1: kind: is required");
}
