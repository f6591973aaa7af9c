//! Secrets as editors and shells really save them.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use waystation_e2e::{Authority, Hub, Receiver, assert_mentions, destination, secret, settings};

use crate::support::{check, reference};

/// A Secret that was made from a file with these bytes.
fn from_file(name: &str, bytes: impl AsRef<[u8]>) -> Value {
    let mut manifest = secret(name, "");
    manifest.as_object_mut().unwrap().remove("stringData");
    manifest["data"] = json!({"value": BASE64_STANDARD.encode(bytes)});
    manifest
}

/// What Windows PowerShell's `>` writes.
fn as_powershell_saves(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}\n").replace('\n', "\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

/// What an editor writes as "UTF-8 with BOM".
fn as_notepad_saves(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}\n").replace('\n', "\r\n").into()
}

#[tokio::test]
async fn secrets_that_were_saved_on_windows_or_have_accents_work() {
    const SIGNING_SECRET: &str = "whsec_c2lnbmluZy1rZXk=";
    let authority = Authority::generate();
    let receiver = Receiver::start_tls(&authority.issue_for_loopback(), None).await;
    let sender = json!({"name": "shop", "scheme": "Bearer", "secretRefs": [reference("sender")]});
    // `echo token > file` in cmd.exe keeps the space.
    let mut manifests =
        vec![settings(json!({"ingest": {"senders": [sender]}})), from_file("sender", "sent-token \r\n")];
    for id in ["powershell", "notepad"] {
        let save = if id == "powershell" { as_powershell_saves } else { as_notepad_saves };
        let [url, token, ca, key] = ["url", "token", "ca", "key"].map(|kind| format!("{id}-{kind}"));
        // A bundle of files that were joined has a byte order mark before each certificate.
        let bundle = [save(&Authority::generate().pem()), save(&authority.pem())].concat();
        let spec = json!({
            "urlSecretRef": reference(&url),
            "auth": {"bearer": {"secretRef": reference(&token)}},
            "tls": {"caRef": reference(&ca)},
            "signing": {"secretRefs": [reference(&key)]},
        });
        manifests.extend([
            destination(id, spec),
            from_file(&url, save(&receiver.url())),
            from_file(&token, save("clé-語")),
            from_file(&ca, bundle),
            from_file(&key, save(SIGNING_SECRET)),
        ]);
    }
    assert_eq!(check(&manifests).await.success().stderr, "");
    let hub = Hub::run(&manifests).await;

    hub.sender().post_with(&[("Authorization", "Bearer sent-token")], "one").await.accepted();

    for request in receiver.wait_for(2).await {
        assert_eq!(request.headers["authorization"].as_bytes(), "Bearer clé-語".as_bytes());
        standardwebhooks::Webhook::new(SIGNING_SECRET).unwrap().verify(&request.body, &request.headers).unwrap();
    }
}

#[tokio::test]
async fn check_names_what_is_wrong_with_a_secret_and_never_repeats_it() {
    let cases: [(&str, &[u8], &str); 5] = [
        ("ansi", b"hunter2-cl\xe9\r\n", "is not UTF-8 or UTF-16 text: save it as UTF-8"),
        ("wrapped", b"hunter2\nmore\n", "has a line break inside it"),
        ("blank", b"\xef\xbb\xbf\r\n", "is empty"),
        ("quoted", b"\"hunter2\"\r\n", "has quotes around it, which count as a part of it"),
        ("spaced", b"hunter2 \r\n", "starts or ends with a space, which counts as a part of it"),
    ];
    let mut manifests = Vec::new();
    for (id, bytes, _) in cases {
        let auth = json!({"basic": {"username": "hub", "secretRef": reference(id)}});
        manifests.extend([destination(id, json!({"url": "http://receiver.test", "auth": auth})), from_file(id, bytes)]);
    }

    let warnings = check(&manifests).await.success().stderr;

    for (id, _, cause) in cases {
        assert_mentions(&warnings, &[&format!("spec.auth.basic.secretRef: the key value of the Secret {id} {cause}")]);
    }
    assert!(!warnings.contains("hunter2"), "{warnings}");
}
