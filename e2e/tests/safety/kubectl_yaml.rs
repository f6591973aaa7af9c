//! YAML means the same to the hub and to kubectl. kubectl reads it here with no server.

use std::process::Command;

use serde_json::{Value, json};
use waystation_e2e::data_hub::import;
use waystation_e2e::{cli, from_yaml, output_with_input, tool};
use waystation_manifests::Content;

/// The JSON that kubectl would send for each document.
async fn as_kubectl_reads(yaml: &str) -> Vec<Value> {
    let mut command = Command::new(tool("kubectl"));
    command.env("KUBECONFIG", "/dev/null").args(["patch", "--local", "--type=merge", "--patch={}", "-f-", "-ojson"]);
    let printed = output_with_input(command, yaml.as_bytes()).await.success().stdout;
    serde_json::Deserializer::from_str(&printed).into_iter().map(Result::unwrap).collect()
}

#[tokio::test]
async fn the_hub_reads_a_spec_as_kubectl_does() {
    for spec in [
        "{durable: no, suspend: ON, include: [{all: y}]}",
        "{rateLimit: 1_0.5, timeout: 1_000, errorRetry: 24:00, errorGiveup: 08, storage: {queue: 0X10000}}",
        "{dispatcher: {handlers: 010, pingRate: 1e3, maxQueueSize: 32.0}, offlineStatuses: [0o777, 0x1f4]}",
        "{id: 'no', timeout: '10', headers: {A: '007', B: \"on\", 'Y': nO, D: 2001-01-01, E: !!str 1}}",
        "{<<: [{id: a, durable: &b off}, {id: b, <<: {url: !u c}}], suspend: *b}",
        "{<<: {url: a}, url: b, id: a, id: b}",
        "{request: {json: {a: true, b: '12', c: 0x10, d: !text no, e: [1.5, null, 1:30], 200: ok}}}",
    ] {
        let yaml =
            format!("apiVersion: waystation.dev/v1alpha1\nkind: Destination\nmetadata: {{name: d}}\nspec: {spec}");
        let manifest = waystation_manifests::parse(yaml.as_bytes()).unwrap().remove(0);
        let Content::Destination(read) = manifest.content else { panic!("{spec} is no Destination") };

        assert_eq!(json!(read.unwrap()), as_kubectl_reads(&yaml).await[0]["spec"], "{spec}");
    }
}

#[tokio::test]
async fn kubectl_reads_what_import_writes() {
    let ids = ["No", "y", "OFF", "1_000", "0X1F", "0o7", "010", "1e3", "1:30", "2001-01-01", "null", "=", "&lt;&lt;"];
    let element =
        |id| format!("<destination id='{id}' url='http://h/'><include><company id='{id}'/></include></destination>");
    let yaml = import(format!("<destinations>{}</destinations>", ids.map(element).concat())).await.success().stdout;

    let read = as_kubectl_reads(&yaml).await;

    assert_eq!(read, from_yaml(&yaml));
    let read_ids = Vec::from_iter(read[1..].iter().map(|destination| destination["spec"]["id"].clone()));
    assert_eq!(read_ids, ids.map(|id| id.replace("&lt;", "<")));
}

#[tokio::test]
async fn kubectl_reads_the_crds_as_they_are_written() {
    let yaml = cli(["crds"]).await.success().stdout;

    let read = as_kubectl_reads(&yaml).await;

    // kubectl prints 0.0 as 0.
    let as_yaml = |documents: &[Value]| waystation_e2e::to_yaml(documents).replace(".0\n", "\n");
    assert_eq!(read.len(), 3);
    assert_eq!(as_yaml(&read), as_yaml(&from_yaml(&yaml)));
}
