//! Reads and changes the hub's streams through JetStream's own API, without the hub's knowledge.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::eventually;

/// A test's own connection to JetStream.
pub struct JetStream {
    /// The connection, for what the methods here do not cover.
    pub client: async_nats::Client,
}

impl JetStream {
    /// One request to `$JS.API.<operation>`. `Value::Null` sends no payload.
    pub async fn try_api(&self, operation: &str, request: Value) -> Result<Value, String> {
        let payload = if request.is_null() { String::new() } else { request.to_string() };
        let reply = self.client.request(format!("$JS.API.{operation}"), payload.into()).await;
        let reply = reply.map_err(|error| error.to_string())?;
        let reply: Value = serde_json::from_slice(&reply.payload).map_err(|error| error.to_string())?;
        reply.get("error").map(Value::to_string).map_or(Ok(reply), Err)
    }

    /// Repeats a request until it succeeds, which rides out elections.
    pub async fn api(&self, operation: &str, request: Value) -> Value {
        eventually(&format!("{operation} succeeds"), async || self.try_api(operation, request.clone()).await).await
    }

    /// Each stream's info: `config`, `state` and `cluster`.
    pub async fn streams(&self) -> Vec<Value> {
        let mut streams = Vec::new();
        loop {
            let page = self.api("STREAM.LIST", json!({"offset": streams.len()})).await;
            let listed = page["streams"].as_array().cloned().unwrap_or_default();
            let last = listed.is_empty() || page["total"].as_u64() <= Some((streams.len() + listed.len()) as u64);
            streams.extend(listed);
            if last {
                return streams;
            }
        }
    }

    /// The info of a destination's `queue`, `retry` or `dead` stream.
    pub async fn stream(&self, id: &str, queue: &str) -> Option<Value> {
        self.streams().await.into_iter().find(|stream| {
            let metadata = &stream["config"]["metadata"];
            metadata["waystation.dev/id"] == id && metadata["waystation.dev/queue"] == queue
        })
    }

    /// Waits for that stream to exist.
    pub async fn stream_name(&self, id: &str, queue: &str) -> String {
        let stream = eventually(&format!("{id} has a {queue} stream"), async || self.stream(id, queue).await).await;
        stream["config"]["name"].as_str().expect("a stream name").to_owned()
    }

    /// How many messages that stream holds, or 0 if there is none.
    pub async fn messages(&self, id: &str, queue: &str) -> u64 {
        self.stream(id, queue).await.and_then(|stream| stream["state"]["messages"].as_u64()).unwrap_or(0)
    }

    /// Changes a stream's config, as someone with NATS's own tools might.
    pub async fn update_stream(&self, name: &str, change: Value) {
        let config = self.api(&format!("STREAM.INFO.{name}"), Value::Null).await["config"].take();
        self.api(&format!("STREAM.UPDATE.{name}"), crate::merge(config, change)).await;
    }

    /// Edits the hub's published config and publishes it as the next generation, as another operator would.
    ///
    /// The config must be small enough to be stored in one part.
    pub async fn edit_config(&self, edit: impl FnOnce(&mut Value)) {
        const SUBJECT: &str = "$KV.WS_config.current";
        // The value starts with the format's version and the number of further parts. The generation follows.
        const ONE_PART: [u8; 5] = [1, 0, 0, 0, 0];
        let current = self.api("STREAM.MSG.GET.KV_WS_config", json!({"last_by_subj": SUBJECT})).await;
        let stored = BASE64_STANDARD.decode(current["message"]["data"].as_str().expect("a config")).expect("base64");
        let gzipped = &stored.strip_prefix(&ONE_PART).expect("a config in one part")[size_of::<u64>()..];
        let mut config: Value = serde_json::from_reader(GzDecoder::new(gzipped)).expect("a config in JSON");

        let generation = config["generation"].as_u64().expect("a generation") + 1;
        config["generation"] = generation.into();
        edit(&mut config);

        let mut encoder = GzEncoder::new([&ONE_PART[..], &generation.to_be_bytes()].concat(), Compression::fast());
        encoder.write_all(config.to_string().as_bytes()).expect("a write to memory");
        let value = encoder.finish().expect("a write to memory");
        self.client.request(SUBJECT, value.into()).await.expect("an acknowledgement");
    }

    /// The names of a stream's consumers.
    pub async fn consumer_names(&self, stream: &str) -> Vec<String> {
        let reply = self.api(&format!("CONSUMER.NAMES.{stream}"), json!({})).await;
        serde_json::from_value(reply["consumers"].clone()).unwrap_or_default()
    }
}
