//! The Data Hub's config file and its clients' messages, from `e2e/fixtures`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::{Hub, Output, Receiver, cli, from_yaml, merge, settings};

/// A Data Hub's `Dispatch.config`.
pub const CONFIG: &str = include_str!("../fixtures/Dispatch.config");
/// A client's message as JSON.
pub const JSON: &str = include_str!("../fixtures/message.json");
/// A client's message as a URL-encoded form.
pub const FORM: &str = include_str!("../fixtures/message.form");
/// A client's message as a SOAP envelope.
pub const SOAP: &str = include_str!("../fixtures/message.soap.xml");

/// Each message with its content type. All are from [`COMPANY`] and [`APPLICATION`], and carry other ids as decoys.
pub const MESSAGES: [(&str, &str); 3] =
    [("application/json", JSON), ("application/x-www-form-urlencoded", FORM), ("text/xml; charset=utf-8", SOAP)];
/// The company id in the sample messages.
pub const COMPANY: &str = "c0ffee00-aaaa-4bbb-8ccc-ddddeeeeffff";
/// The application id in the sample messages.
pub const APPLICATION: &str = "0a11ce00-1111-4222-8333-444455556666";

/// Runs `waystation import` on a file named `Dispatch.config` with these bytes.
pub async fn import(config: impl AsRef<[u8]>) -> Output {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("Dispatch.config");
    std::fs::write(&path, config).expect("the config is written");
    cli(["import".as_ref(), path.as_os_str()]).await
}

/// The id that a Destination manifest gives.
pub fn id_of(manifest: &Value) -> &str {
    manifest["spec"]["id"].as_str().or(manifest["metadata"]["name"].as_str()).expect("an id or a name")
}

/// [`CONFIG`], imported, with small queues and with every URL pointed at the receiver.
pub async fn manifests_for(receiver: &Receiver) -> Vec<Value> {
    let localize = |manifest: Value| {
        let spec = match manifest["metadata"]["name"].as_str() {
            Some(name) if manifest["kind"] == "Destination" => receiver.destination(name, json!({}))["spec"].take(),
            _ => settings(json!({}))["spec"].take(),
        };
        merge(manifest, json!({"spec": spec}))
    };
    from_yaml(&import(CONFIG).await.success().stdout).into_iter().map(localize).collect()
}

/// Asserts that a hub on [`manifests_for`] routes as [`CONFIG`] says.
pub async fn assert_routes(hub: &Hub, receiver: &Receiver, manifests: &[Value]) {
    let routed = async |headers: &[(&str, &str)], body: &'static str| {
        let names = receiver.destinations_of(&hub.sender().post_with(headers, body).await).await;
        let named = |manifest: &&Value| manifest["metadata"]["name"].as_str().is_some_and(|name| names.contains(name));
        manifests.iter().filter(named).map(id_of).collect::<BTreeSet<_>>()
    };
    let and_warehouses =
        |ids: &[&'static str]| BTreeSet::from_iter([ids, &["Data Warehouse", "data-warehouse"]].concat());

    for (content_type, body) in MESSAGES {
        let ids = routed(&[("content-type", content_type)], body).await;
        assert_eq!(ids, and_warehouses(&["Malmö v2.0"]), "{content_type}");
    }
    let other_application = [("x-ri-cid", COMPANY), ("x-ri-aid", "0b0b0000-1111-4222-8333-444455556666")];
    assert_eq!(routed(&other_application, "x").await, and_warehouses(&["Malmö v2.0", "All but Ledger"]));
    assert_eq!(routed(&[("x-ri-cid", "initech")], "x").await, and_warehouses(&["Malmö v2.0", "All but Ledger"]));
    assert_eq!(routed(&[], "").await, and_warehouses(&["All but Ledger"]), "the file keeps empty messages");
}
