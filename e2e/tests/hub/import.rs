//! `waystation import`.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use waystation_e2e::data_hub::{CONFIG, assert_routes, id_of, import, manifests_for};
use waystation_e2e::{Hub, Receiver, from_yaml};

use crate::support::{assert_mentions, utf16};

async fn imported(config: impl AsRef<[u8]>) -> Vec<Value> {
    from_yaml(&import(config).await.success().stdout)
}

#[tokio::test]
async fn settings_are_carried_over_and_ids_and_urls_stay_as_written() {
    let manifests = imported(CONFIG).await;
    let (settings, destinations) = manifests.split_first().unwrap();

    assert_eq!(settings["kind"], "DispatchSettings");
    assert_eq!(settings["metadata"]["name"], "default");
    let expected = json!({
        "offlineRetry": "12s250ms",
        "errorRetry": "1d12h",
        "errorGiveup": "2d6h30m500ms",
        "loopLimit": 3,
        "discardEmptyMessages": false,
        "dispatchFromEndpoint": true,
    });
    assert_eq!(settings["spec"], expected);
    let ids = Vec::from_iter(destinations.iter().map(id_of));
    assert_eq!(ids, ["Data Warehouse", "data-warehouse", "Malmö v2.0", "All but Ledger", "Parked"]);
    assert_eq!(destinations[2]["spec"]["url"], "https://malmo.example.internal:8443/in?region=se&tier=1");
    let durable = Vec::from_iter(destinations.iter().map(|destination| destination["spec"]["durable"] != false));
    assert_eq!(durable, [true, false, true, true, true]);
}

#[tokio::test]
async fn the_imported_config_routes_the_clients_messages() {
    let receiver = Receiver::start().await;
    let manifests = manifests_for(&receiver).await;
    assert_routes(&Hub::run(&manifests).await, &receiver, &manifests).await;
}

#[tokio::test]
async fn the_file_is_read_as_windows_saves_it() {
    let expected = imported(CONFIG).await;
    let declared = |encoding| CONFIG.replace('\n', "\r\n").replace("utf-8", encoding);
    let marked = |encoding| format!("\u{feff}{}", declared(encoding));
    let single_byte =
        |text: String| text.chars().map(|character| u8::try_from(character).unwrap()).collect::<Vec<u8>>();
    let wrapped = CONFIG.replace("<dispatch>", "<configuration><hub>").replace("</dispatch>", "</hub></configuration>");

    let files = [
        ("UTF-8 with a byte order mark", marked("utf-8").into_bytes()),
        ("UTF-16", utf16(&marked("utf-16"), u16::to_le_bytes)),
        ("big-endian UTF-16", utf16(&marked("utf-16"), u16::to_be_bytes)),
        ("UTF-16 that still declares UTF-8", utf16(&marked("utf-8"), u16::to_le_bytes)),
        ("a declared code page", single_byte(declared("Windows-1252"))),
        ("another root", wrapped.into_bytes()),
    ];
    for (what, bytes) in files {
        assert_eq!(imported(bytes).await, expected, "{what}");
    }
}

#[tokio::test]
async fn resource_names_are_valid_and_distinct_whatever_the_ids() {
    let long = "Long ".repeat(25);
    let ids =
        ["A B", "a-b", "a.b", "a-b-2", "日本", "中国", "-", "1", "true", &format!("{long}1"), &format!("{long}2")];
    let elements: String =
        ids.map(|id| format!(r#"<destination id="{id}" url="http://a.example.internal/"/>"#)).concat();
    let manifests = imported(format!("<dispatch><destinations>{elements}</destinations></dispatch>")).await;
    let destinations = Vec::from_iter(manifests.iter().filter(|manifest| manifest["kind"] == "Destination"));

    assert_eq!(Vec::from_iter(destinations.iter().copied().map(id_of)), ids);
    let names = BTreeSet::from_iter(destinations.iter().map(|manifest| manifest["metadata"]["name"].as_str().unwrap()));
    assert_eq!(names.len(), ids.len());
    for name in names {
        assert!(name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-'), "{name}");
        assert!((1..=253).contains(&name.len()) && name.trim_matches('-') == name, "{name}");
    }
}

#[tokio::test]
async fn every_broken_rule_is_reported_with_its_line() {
    let filtered =
        |id, filter| format!(r#"<destination id="{id}" url="http://a.example.internal/">{filter}</destination>"#);
    let lines = [
        ("<dispatch><settings>".to_owned(), None),
        ("<errorRetry>soon</errorRetry>".to_owned(), Some("errorRetry")),
        ("<loopLimit>many</loopLimit>".to_owned(), Some("loopLimit")),
        ("<compression>on</compression>".to_owned(), Some("compression")),
        ("</settings><destinations>".to_owned(), None),
        (r#"<destination id="No URL"/>"#.to_owned(), Some("url")),
        (r#"<destination url="http://a.example.internal/"/>"#.to_owned(), Some("id")),
        (r#"<destination id="a" url="http://a.example.internal/" durable="yes"/>"#.to_owned(), Some("durable")),
        (r#"<destination id="b" url="http://a.example.internal/" weight="2"/>"#.to_owned(), Some("weight")),
        (filtered("_c", ""), Some("_")),
        (filtered("Twin", ""), None),
        (filtered("TWIN", ""), Some("TWIN")),
        (filtered("d", "<include/>"), Some("include")),
        (filtered("e", r#"<include><all/><company id="x"/></include>"#), Some("all")),
        (filtered("f", r#"<exclude><all><company id="x"/></all></exclude>"#), Some("all")),
        (filtered("g", r#"<include><application id="x"/></include>"#), Some("application")),
        (filtered("h", r#"<include><company id="x"><company id="y"/></company></include>"#), Some("company")),
        (filtered("i", r#"<include><region id="x"/></include>"#), Some("region")),
        ("</destinations></dispatch>".to_owned(), None),
    ];
    let config: String = lines.iter().map(|(line, _)| format!("{line}\r\n")).collect();

    let refused = import(config).await.failure();
    assert_eq!(refused.stdout, "", "half a config must not reach `kubectl apply`");
    for (number, (line, word)) in (1..).zip(&lines) {
        let place = format!("Dispatch.config: line {number}:");
        let said: String = refused.stderr.lines().filter_map(|line| Some(line.split_once(&place)?.1)).collect();
        assert!(word.map_or(said.is_empty(), |word| said.contains(word)), "line {number}, {line}:\n{}", refused.stderr);
    }
}

#[tokio::test]
async fn a_file_that_is_not_a_config_is_refused() {
    for text in ["", "plain text", "<html><body/></html>", "<dispatch>\n<destinations>\n</dispatch>"] {
        let refused = import(text).await.failure();
        assert_mentions(&refused.stderr, &["Dispatch.config"]);
        assert_eq!(refused.stdout, "");
    }
}
