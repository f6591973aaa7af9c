//! `waystation test`, `explain -o json` and the schema for editors. None needs a hub.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;
use waystation_e2e::{
    Output, assert_mentions, cli, destination, documented, from_yaml, output_with_input, repository, settings, to_yaml,
};

fn manifests_in(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|ending| ending == "yaml")).collect()
}

#[tokio::test]
async fn every_example_has_tests_and_passes_them() {
    let examples = repository().join("examples");
    let in_manual = TempDir::new().unwrap();
    std::fs::write(in_manual.path().join("test.yaml"), documented("test.md", "kind: RouteTest")).unwrap();
    let mut pairs = vec![(examples.clone(), examples.join("tests")), (examples.clone(), in_manual.path().into())];
    for recipe in manifests_in(&examples.join("recipes")) {
        pairs.push((recipe.clone(), examples.join("recipes/tests").join(recipe.file_name().unwrap())));
    }
    for (manifests, tests) in pairs {
        cli([Path::new("test"), Path::new("-f"), &manifests, Path::new("-f"), &tests]).await.success();
    }
}

/// A folder with a hub's manifests, and a test whose cases start on line 6.
fn folder_with(cases: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    let shop = json!({"name": "shop", "scheme": "None", "path": "/invoices"});
    let bulk = json!({"name": "bulk", "scheme": "None", "path": "/bulk", "split": {"array": ""}});
    let request = json!({"method": "PUT", "path": "/${body.id}", "json": {"total": "${body.amount}", "at": "${acceptedAt}", "id": "${id}"}});
    let billing = json!({
        "url": "https://billing.example/invoices", "include": [{"cel": "body.amount > 100"}], "request": request,
        "signing": {"secretRefs": [{"name": "key", "key": "value"}]},
    });
    let manifests = [settings(json!({"ingest": {"senders": [shop, bulk]}})), destination("billing", billing)];
    std::fs::write(folder.path().join("hub.yaml"), to_yaml(&manifests)).unwrap();
    let head = "apiVersion: waystation.dev/v1alpha1\nkind: RouteTest\nmetadata: {name: invoices}\nspec:\n  cases:";
    std::fs::write(folder.path().join("test.yaml"), format!("{head}{cases}")).unwrap();
    std::fs::write(folder.path().join("large.txt"), r#"{"id": 7, "amount": 120}"#).unwrap();
    folder
}

async fn run(folder: &TempDir, args: &[&str]) -> Output {
    cli([args, &["-f", folder.path().to_str().unwrap()]].concat()).await
}

#[tokio::test]
async fn each_difference_has_its_line_and_is_in_the_junit_report() {
    let folder = folder_with(
        r#"
  - name: passes
    request: {path: /invoices, sender: shop, bodyFile: large.txt}
    expect: {destinations: [Billing], requests: {billing: {url: "https://billing.example/invoices/7", json: {total: 120}}}}
  - name: "differs <&\e>"
    request: {path: /invoices, bodyFile: large.txt}
    expect:
      destinations: []
      requests:
        billing:
          method: POST
          json: {total: 12}
          withoutHeaders: [webhook-id]
  - {name: filter fails, request: {path: /invoices, body: {amount: many}}, expect: {destinations: []}}
  - {name: later item fails, request: {path: /bulk, body: [{id: 1, amount: 101}, {amount: 101}]}, expect: {destinations: [billing]}}
  - {name: is refused, request: {path: /other, body: x}, expect: {destinations: []}}
  - {name: is meant to be, request: {path: /other, body: x}, expect: {refusedWith: 401}}
"#,
    );
    let report = folder.path().join("report.xml");

    let tested = run(&folder, &["test", "--junit", report.to_str().unwrap()]).await;

    assert_eq!(tested.code, Some(1));
    assert_mentions(
        &tested.stdout,
        &[
            "test.yaml:12: spec.cases[1].expect.destinations: billing gets it too: included by include[0]",
            r#"test.yaml:15: spec.cases[1].expect.requests.billing.method: expected "POST", got "PUT""#,
            "test.yaml:16: spec.cases[1].expect.requests.billing.json.total: expected 12, got 120",
            "test.yaml:17: spec.cases[1].expect.requests.billing.withoutHeaders[0]: expected none",
            "test.yaml:18: spec.cases[2].request: fails for billing: include[0].cel",
            "test.yaml:19: spec.cases[3].request: fails for billing: spec.request.path",
            "test.yaml:20: spec.cases[4].request: the request would be refused with 401",
            "2 passed, 4 failed",
        ],
    );
    let xml = std::fs::read_to_string(report).unwrap();
    let xml = roxmltree::Document::parse(&xml).unwrap();
    let count = |name| xml.descendants().filter(|node| node.has_tag_name(name)).count();
    assert_eq!([count("testcase"), count("failure")], [6, 4]);
}

#[tokio::test]
async fn every_item_of_a_split_request_counts_and_no_item_is_no_message() {
    let items = json!([vec![json!({"id": 1, "amount": 1}); 100], vec![json!({"id": 2, "amount": 101})]].concat());
    let folder = folder_with(&format!(
        "\n  - {{name: last, request: {{path: /bulk, body: {items}}}, expect: {{destinations: [all, billing]}}}}\
         \n  - {{name: none, request: {{path: /bulk, body: []}}, expect: {{destinations: [all]}}}}"
    ));
    std::fs::write(folder.path().join("all.yaml"), to_yaml(&[destination("all", json!({"url": "https://a.example"}))]))
        .unwrap();

    let tested = run(&folder, &["test"]).await;

    assert_mentions(&tested.stdout, &["ok   invoices: last", "all does not get it", "the request has no items"]);
}

#[tokio::test]
async fn a_test_that_is_written_wrongly_is_an_error_with_its_line_and_stops_no_other_command() {
    let cases = [
        (
            "\n  - name: a\n    expect:\n      destinations: [biling]",
            "test.yaml:8: spec.cases[0].expect.destinations[0]",
        ),
        (
            "\n  - name: a\n    request: {sender: shp}\n    expect: {destinations: []}",
            "test.yaml:7: spec.cases[0].request.sender",
        ),
        (
            "\n  - name: a\n    expect:\n      destinations:",
            "test.yaml:8: spec.cases[0].expect.destinations: has no value",
        ),
        ("\n  - name: a\n    expect: {}", "test.yaml:7: spec.cases[0].expect: expects nothing"),
        (
            "\n  - name: a\n    expect: {refusedWith: 401}\n    expect: {destinations: []}",
            "spec.cases[0].expect: is given twice",
        ),
        ("\n  - name: a\n    expect: {requests: {billing: {method: PUT, json: null}}}", "billing.json: has no value"),
        (
            "\n  - name: a\n    expect: {requests: {billing: {withoutHeaders: ['a:']}}}",
            "withoutHeaders[0]: is not a header's name",
        ),
        (
            "\n  - name: a\n    request: {sender: _hub/}\n    expect: {destinations: []}",
            "request.sender: there is no sender",
        ),
        (
            "\n  - name: a\n    expect: {requests: {billing: {json: {}}}}",
            "test.yaml:7: spec.cases[0].expect.requests.billing: expects nothing",
        ),
        (
            "\n  - name: a\n    expect:\n      destination: []",
            "test.yaml:8: spec.cases[0].expect.destination: unknown field: did you mean",
        ),
        (
            "\n  - name: a\n    request: {bodyFile: gone}\n    expect: {destinations: []}",
            "test.yaml:7: spec.cases[0].request.bodyFile",
        ),
        (" []", "test.yaml:5: spec.cases: must not be empty"),
    ];
    for (cases, expected) in cases {
        let folder = folder_with(cases);
        assert_mentions(&run(&folder, &["test"]).await.failure().stdout, &[expected]);
        run(&folder, &["check"]).await.success();
    }
    let without_tests = cli(["test", "-f", repository().join("examples").to_str().unwrap()]).await;
    assert_eq!(without_tests.code, Some(1));
    assert_mentions(&without_tests.stderr, &["no RouteTest"]);
}

#[tokio::test]
async fn explain_gives_the_same_json_each_time_and_exits_with_5_if_a_template_fails() {
    let folder = folder_with(" []");
    let body = folder.path().join("large.txt");
    let args = ["explain", "-o", "json", "--path", "/invoices", "--body", body.to_str().unwrap()];
    let first = run(&folder, &args).await.success();
    assert_eq!(first.stdout, run(&folder, &args).await.success().stdout);
    assert_mentions(
        &first.json()["destinations"][0]["request"].to_string(),
        &["2025-01-01T00:00:00", r#""webhook-timestamp","1735689600""#],
    );

    std::fs::write(&body, r#"{"amount": 120}"#).unwrap();
    let failed = run(&folder, &args).await;
    assert_eq!(failed.code, Some(5));
    assert_mentions(&failed.json()["destinations"][0]["failures"][0].to_string(), &["spec.request.path"]);
}

#[tokio::test]
async fn the_schema_takes_every_example_and_flags_what_is_unknown() {
    let folders = ["examples", "examples/tests", "examples/recipes", "examples/recipes/tests"];
    let files = folders.iter().flat_map(|folder| manifests_in(&repository().join(folder)));
    let examples = files.flat_map(|file| from_yaml(&std::fs::read_to_string(file).unwrap()));
    let test = json!({"apiVersion": "waystation.dev/v1alpha1", "kind": "RouteTest", "metadata": {"name": "t"}, "spec": {"cases": [{"name": "a", "expects": {}}]}});
    let wrong = [
        (destination("d", json!({"url": "https://a.example", "retries": 3})), "$.spec"),
        (destination("d", json!({"include": [{"cell": "true"}]})), "$.spec.include[0]"),
        (destination("d", json!({"durable": "no"})), "$.spec.durable"),
        (
            settings(json!({"ingest": {"senders": [{"name": "a", "scheme": "Github"}]}})),
            "$.spec.ingest.senders[0].scheme",
        ),
        (json!({"apiVersion": "waystation.dev/v1alpha1", "kind": "Destinations"}), "$.kind"),
        (test, "$.spec.cases[0]"),
    ];
    let cases =
        examples.map(|example| (example, json!([]))).chain(wrong.map(|(document, path)| (document, json!([path]))));
    let (documents, expected): (Vec<Value>, Vec<Value>) = cases.unzip();
    let input = json!({"schema": cli(["crds", "--json-schema"]).await.success().json(), "documents": documents});

    let mut command = Command::new(repository().join(".tools/python/bin/python"));
    command.arg(repository().join("e2e/clients/check_schema.py"));
    assert_eq!(output_with_input(command, input.to_string().as_bytes()).await.success().json(), json!(expected));
}
