//! Finding the company and application ids in messages, including malformed and oversized ones.

use std::collections::BTreeSet;
use std::io::Write;

use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use flate2::{Compress, Compression, Crc, FlushCompress};
use serde_json::{Value, json};
use waystation_e2e::data_hub::{APPLICATION, COMPANY, JSON, MESSAGES, SOAP};
use waystation_e2e::{Hub, Receiver, settings};

use crate::support::{MIB, utf16};

/// A hub whose destination `all` gets every message. `ids` gets those from the fixtures' company and application.
struct Probe {
    hub: Hub,
    receiver: Receiver,
}

impl Probe {
    async fn start(ingest: Value) -> Self {
        let receiver = Receiver::start().await;
        let manifests = [
            settings(json!({"ingest": ingest})),
            receiver.destination("all", json!({})),
            receiver.destination("ids", json!({"include": [{"company": COMPANY, "applications": [APPLICATION]}]})),
            receiver.destination("cel", json!({"include": [{"cel": "body.never == 1"}]})),
        ];
        Self { hub: Hub::separate(&manifests).await, receiver }
    }

    /// Whether the ids were found. Either way, the message must arrive as it was sent.
    async fn finds(&self, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> bool {
        let body = body.as_ref();
        self.receiver.clear();
        self.hub.sender().post_to(path, headers, body.to_vec()).await.accepted();
        let is_settled =
            |status: &Value| status["destinations"].as_array().unwrap().iter().all(|one| one["queued"] == 0);
        self.hub.wait_for_status("every copy is delivered or is a dead letter", is_settled).await;
        let names = BTreeSet::from_iter(self.receiver.requests().into_iter().map(|request| request.target));
        assert!(names.contains("/all") && !names.contains("/cel"), "{names:?}");
        for request in self.receiver.requests() {
            assert!(request.body == body, "the body was changed");
            assert!(headers.iter().all(|(name, value)| request.header(name) == Some(value)), "{:?}", request.headers);
        }
        names.contains("/ids")
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Valid gzip of the JSON message and 1 GiB of spaces. One compressed MiB is repeated, which is quick to make.
fn gzip_of_a_gibibyte() -> Vec<u8> {
    let piece = |bytes: &[u8], flush| {
        let mut compressed = Vec::with_capacity(64 * 1024);
        let mut crc = Crc::new();
        Compress::new(Compression::best(), false).compress_vec(bytes, &mut compressed, flush).unwrap();
        crc.update(bytes);
        (compressed, crc)
    };
    let (start, mut crc) = piece(JSON.as_bytes(), FlushCompress::Full);
    let (spaces, spaces_crc) = piece(&vec![b' '; MIB as usize], FlushCompress::Full);
    for _ in 0..1024 {
        crc.combine(&spaces_crc);
    }
    let (end, _) = piece(b"", FlushCompress::Finish);
    let header = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
    [&header[..], &start, &spaces.repeat(1024), &end, &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat()
}

#[tokio::test]
async fn ids_are_found_in_json_form_and_soap_whatever_the_content_type() {
    let probe = Probe::start(json!({})).await;
    for (_, body) in MESSAGES {
        assert!(probe.finds("/", &[], body).await, "{body}");
        for content_type in MESSAGES.map(|message| message.0).into_iter().chain(["text/plain", "nonsense"]) {
            assert!(probe.finds("/", &[("content-type", content_type)], body).await, "{content_type}: {body}");
        }
    }
}

#[tokio::test]
async fn the_first_source_with_a_value_wins() {
    let probe = Probe::start(json!({})).await;
    assert!(probe.finds("/", &[("x-ri-cid", COMPANY), ("x-ri-aid", APPLICATION)], "opaque").await);
    assert!(!probe.finds("/", &[("x-ri-cid", "someone else")], JSON).await);
    assert!(!probe.finds("/", &[("x-ri-aid", "something else")], SOAP).await);
    assert!(probe.finds("/", &[("x-ri-cid", COMPANY)], json!({"app": {"id": APPLICATION}}).to_string()).await);
    let elsewhere = json!({"id": APPLICATION, "nested": {"companyId": COMPANY, "app": {"id": APPLICATION}}});
    assert!(!probe.finds("/", &[], elsewhere.to_string()).await);
}

#[tokio::test]
async fn byte_order_marks_and_utf_16_do_not_hide_an_id() {
    let probe = Probe::start(json!({})).await;
    for text in [JSON, SOAP] {
        assert!(probe.finds("/", &[], format!("\u{feff}{text}")).await);
        let text = text.replace("utf-8", "utf-16");
        for order in [u16::to_le_bytes, u16::to_be_bytes] {
            assert!(probe.finds("/", &[], utf16(&format!("\u{feff}{text}"), order)).await);
            assert!(probe.finds("/", &[], utf16(&text, order)).await);
        }
    }
}

#[tokio::test]
async fn compressed_bodies_are_routed_by_their_ids_and_forwarded_as_they_came() {
    let probe = Probe::start(json!({})).await;
    for (_, body) in MESSAGES {
        assert!(probe.finds("/", &[("content-encoding", "gzip")], gzip(body.as_bytes())).await);
    }
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(JSON.as_bytes()).unwrap();
    assert!(probe.finds("/", &[("content-encoding", "deflate")], zlib.finish().unwrap()).await);
    // .NET's DeflateStream writes no zlib wrapper.
    let mut bare = DeflateEncoder::new(Vec::new(), Compression::fast());
    bare.write_all(JSON.as_bytes()).unwrap();
    assert!(probe.finds("/", &[("content-encoding", "deflate")], bare.finish().unwrap()).await);
}

#[tokio::test]
async fn gzip_that_is_cut_short_or_inflates_to_a_gibibyte_is_forwarded_in_flat_memory() {
    let probe = Probe::start(json!({})).await;
    let gzipped = [("content-encoding", "gzip")];
    let whole = gzip(JSON.as_bytes());
    assert!(probe.finds("/", &gzipped, &whole).await);
    let before = probe.hub.ingests[0].peak_rss();

    assert!(!probe.finds("/", &gzipped, &whole[..whole.len() / 2]).await);
    let huge = gzip_of_a_gibibyte();
    for _ in 0..3 {
        assert!(!probe.finds("/", &gzipped, &huge).await);
    }
    probe.hub.wait_for_queues("ids", [0, 0, 4]).await;
    let growth = probe.hub.ingests[0].peak_rss().saturating_sub(before);
    assert!(growth < 100 * MIB, "ingest grew by {} MiB", growth / MIB);
}

#[tokio::test]
async fn a_malformed_deep_or_entity_laden_body_has_no_fields_and_is_forwarded() {
    let probe = Probe::start(json!({})).await;
    let before = probe.hub.ingests[0].peak_rss();
    let deep_json = format!("{{\"deep\": {}{},{}", "[".repeat(200_000), "]".repeat(200_000), &JSON[1..]);
    let deep_xml = format!("<s:Body>{}{}", "<a>".repeat(200_000), "</a>".repeat(200_000));
    let entities: String =
        (1..30).map(|n| format!("<!ENTITY e{n} \"{}\">", format!("&e{};", n - 1).repeat(10))).collect();
    let doctype = |subset: &str| SOAP.replace("<s:Envelope", &format!("<!DOCTYPE s:Envelope [{subset}]><s:Envelope"));
    let company_file = probe.hub.folder().join("company.txt");
    std::fs::write(&company_file, COMPANY).unwrap();

    let bodies = [
        ("JSON cut short", JSON[..JSON.len() - 3].to_owned()),
        ("XML with crossed tags", SOAP.replace("</m:Messages>", "</m:Other>")),
        ("a form with bad JSON", "data=%7B%22companyId%ZZ".to_owned()),
        ("deep JSON", deep_json),
        ("deep XML", SOAP.replace("<s:Body>", &deep_xml)),
        ("nested entities", doctype(&format!("<!ENTITY e0 \"ha\">{entities}")).replace(COMPANY, "&e29;")),
        ("an external entity", doctype(&format!("<!ENTITY e SYSTEM {company_file:?}>")).replace(COMPANY, "&e;")),
    ];
    for (what, body) in bodies {
        assert!(!probe.finds("/", &[], body).await, "{what}");
    }
    assert!(probe.finds("/", &[], JSON).await);
    let growth = probe.hub.ingests[0].peak_rss().saturating_sub(before);
    assert!(growth < 100 * MIB, "ingest grew by {} MiB", growth / MIB);
}

#[tokio::test]
async fn the_users_own_sources_replace_the_built_in_ones() {
    let company = json!([
        {"header": "X-Tenant"},
        {"query": "tenant"},
        {"json": "/tenants/1/a~1b"},
        {"form": "payload", "json": "/tenant"},
        {"xml": "Head/Tenant"},
    ]);
    let probe = Probe::start(json!({"company": company, "application": [{"header": "X-App"}]})).await;
    let app = ("x-app", APPLICATION);

    assert!(probe.finds("/", &[app, ("x-tenant", COMPANY)], "x").await);
    assert!(probe.finds(&format!("/in?a=1&tenant=%7B{COMPANY}%7D"), &[app], "x").await);
    assert!(probe.finds("/", &[app], json!({"tenants": [0, {"a/b": COMPANY}]}).to_string()).await);
    assert!(probe.finds("/", &[app], format!("payload=%7B%22tenant%22%3A+%22{COMPANY}%22%7D")).await);
    assert!(probe.finds("/", &[app], format!("<r xmlns:n='n'><n:Head><Tenant>{COMPANY}</Tenant></n:Head></r>")).await);

    assert!(!probe.finds("/", &[app], format!("<r><OtherHead><Tenant>{COMPANY}</Tenant></OtherHead></r>")).await);
    assert!(!probe.finds(&format!("/?tenant={COMPANY}"), &[app, ("x-tenant", "first")], "x").await);
    assert!(!probe.finds("/", &[app, ("x-ri-cid", COMPANY)], JSON).await);
    assert!(!probe.finds("/", &[("x-tenant", COMPANY), ("x-ri-aid", APPLICATION)], JSON).await);
}
