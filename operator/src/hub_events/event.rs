//! One event about a destination, as a structured CloudEvent.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;
use waystation_cluster::Entry;
use waystation_message::{Envelope, Message, Timestamp};
use waystation_routing::Origin;

/// Something that has happened to a destination.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// The end of its type, such as `offline`.
    pub kind: String,
    /// When it happened. For a sum, that is when the sum was made.
    pub time: Timestamp,
    /// What has happened, in words that read on from the destination's id.
    pub text: String,
    /// How many messages it is about, if it is a sum.
    pub count: Option<u64>,
}

impl Event {
    /// An event that is no sum.
    pub fn new(kind: &str, time: Timestamp, text: impl Into<String>) -> Self {
        Self { kind: kind.into(), time, text: text.into(), count: None }
    }

    /// The event as a message that is accepted `now`. Its id is the same each time.
    pub fn envelope(&self, about: &Entry, hub_name: &str, now: Timestamp) -> Envelope {
        let Self { kind, time, text, count } = self;
        let hash = digest(&SHA256, format!("{} {kind} {}", about.uid, time.0).as_bytes());
        let id: Uuid = uuid::Builder::from_custom_bytes(std::array::from_fn(|place| hash.as_ref()[place])).into_uuid();
        let subject = about.id().map(|id| id.to_string()).unwrap_or_default();
        let mut data =
            json!({"namespace": about.namespace, "name": about.name, "message": format!("{subject} {text}")});
        if let Some(count) = count {
            data["count"] = json!(count);
        }
        let body = json!({
            "specversion": "1.0",
            "id": id,
            "source": format!("/waystation/{hub_name}"),
            "type": format!("dev.waystation.destination.{kind}"),
            "subject": subject,
            "time": time.to_string(),
            "datacontenttype": "application/json",
            "data": data,
        });
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/cloudevents+json"))]);
        Envelope::new(&Message {
            id,
            accepted: now,
            sender: &Origin::sender_of_events(&about.namespace),
            idempotency_key: &id.to_string(),
            target: "/",
            headers: &headers,
            body: body.to_string().as_bytes(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_has_the_same_id_and_another_event_has_not() {
        let about = Entry { uid: "u".into(), ..Entry::default() };
        let id = |kind, time, now| Event::new(kind, Timestamp(time), "").envelope(&about, "hub", Timestamp(now)).id;
        assert_eq!(id("offline", 1, 2), id("offline", 1, 3));
        assert_ne!(id("offline", 1, 2), id("offline", 2, 2));
        assert_ne!(id("offline", 1, 2), id("online", 1, 2));
    }
}
