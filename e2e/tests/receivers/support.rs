//! Manifests, and a receiver that speaks raw bytes.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use waystation_e2e::{Hub, destination, eventually, merge};

/// A destination that is found offline, and probed, quickly.
pub fn to(name: &str, url: &str, spec: Value) -> Value {
    destination(name, merge(json!({"url": url, "offlineRetry": "300ms"}), spec))
}

/// A Secret with these entries.
pub fn secret(name: &str, entries: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": entries})
}

/// The part of a spec that trusts the entry `tls.crt` of this Secret.
pub fn trusting(name: &str) -> Value {
    json!({"tls": {"caRef": {"name": name, "key": "tls.crt"}}})
}

/// Waits until a destination is offline for a cause with all these words, and checks that its message is kept.
pub async fn wait_until_offline(hub: &Hub, id: &str, words: &[&str]) -> Value {
    let is_explained = |status: &Value| {
        let cause = status["lastFailure"]["message"].as_str().unwrap_or_default();
        status["state"] == "Offline" && words.iter().all(|word| cause.contains(word))
    };
    let status = hub.wait_for(id, &format!("is offline, and says {words:?}"), is_explained).await;
    hub.wait_for_queues(id, [1, 0, 0]).await;
    status["lastFailure"].clone()
}

/// The body of every message to a [`RawReceiver`], by which it knows a request's end.
pub const BODY: &str = "the end";

/// Gives every request the same bytes for an answer, and then closes its connection.
pub struct RawReceiver {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

impl RawReceiver {
    pub async fn answering(answer: impl Into<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("http://{}", listener.local_addr().expect("an address"));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let server = tokio::spawn(serve(listener, answer.into(), requests.clone()));
        Self { url, requests, _server: AbortOnDropHandle::new(server) }
    }

    pub fn count(&self) -> usize {
        self.requests.lock().len()
    }

    /// Waits for the request at this position, and returns it as it was written.
    pub async fn request(&self, position: usize) -> String {
        eventually("a request arrives", async || self.requests.lock().get(position).cloned()).await
    }
}

async fn serve(listener: TcpListener, answer: Vec<u8>, requests: Arc<Mutex<Vec<String>>>) {
    while let Ok((mut socket, _)) = listener.accept().await {
        let mut request = Vec::new();
        while !request.ends_with(BODY.as_bytes()) && socket.read_buf(&mut request).await.is_ok_and(|read| read > 0) {}
        requests.lock().push(String::from_utf8_lossy(&request).into_owned());
        _ = socket.write_all(&answer).await;
    }
}
