//! JetStream's requests and their answers.

use std::time::Duration;

use async_nats::Message;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::consumer::Consumer;
use super::server::{Response, Server};
use super::stream::{Removal, Rules, Stream};
use super::wire::{ApiError, message, numeric_headers, rfc3339, status};

/// How many streams a real server lists at a time. The fake has only one page.
const PAGE: usize = 256;

impl Server {
    /// Carries out an operation, such as `STREAM.INFO.orders`.
    pub(super) fn call(&mut self, operation: &str, message: &Message) -> Response {
        let request = serde_json::from_slice(&message.payload).unwrap_or_default();
        let reply = message.reply.as_deref().unwrap_or_default();
        let now = self.now;
        let tokens: Vec<&str> = operation.split('.').collect();
        let answer = match tokens[..] {
            ["CONSUMER", "MSG", "NEXT", stream, consumer] => return self.pull(stream, consumer, reply, &request),
            ["DIRECT", "GET", stream] => return self.get_directly(stream, reply, &request),
            ["STREAM", "INFO", stream] | ["STREAM", "MSG", "GET", stream]
                if self.denied_until.get(stream).is_some_and(|&until| now < until) =>
            {
                Err(ApiError::NO_STREAM)
            }
            ["INFO"] => Ok(json!({"limits": {"max_storage": -1}}).to_string()),
            ["STREAM", "LIST"] => Ok(self.list(&request)),
            ["STREAM", "CREATE", stream] => self.create(stream, &request),
            ["STREAM", "UPDATE", stream] => self.update(stream, &request),
            ["STREAM", "DELETE", stream] => self.delete(stream),
            ["STREAM", "INFO", stream] => self.existing(stream).map(|stream| stream.info(&request, now)),
            ["STREAM", "PURGE", stream] => self.led(stream).map(|stream| purge(stream, &request)),
            ["STREAM", "MSG", "GET", stream] => self.led(stream).and_then(|stream| get(stream, &request)),
            ["STREAM", "MSG", "DELETE", stream] => self.led(stream).and_then(|stream| delete_message(stream, &request)),
            ["CONSUMER", "NAMES", stream] => self.existing(stream).map(|stream| consumer_names(stream)),
            ["CONSUMER", "CREATE", stream, name] => {
                self.led(stream).and_then(|stream| add_consumer(stream, name, &request))
            }
            ["CONSUMER", "INFO", stream, name] => self.led(stream).and_then(|stream| consumer_info(stream, name)),
            ["CONSUMER", "DELETE", stream, name] => self.delete_consumer(stream, name),
            _ => panic!("the fake does not have the operation {operation}"),
        };
        Response::Answer(answer.unwrap_or_else(|error| error.answer().to_string()))
    }

    fn existing(&mut self, name: &str) -> Result<&mut Stream, ApiError> {
        self.streams.get_mut(name).ok_or(ApiError::NO_STREAM)
    }

    /// A stream that has a leader.
    fn led(&mut self, name: &str) -> Result<&mut Stream, ApiError> {
        let now = self.now;
        Some(self.existing(name)?).filter(|stream| now >= stream.leader_since).ok_or(ApiError::UNAVAILABLE)
    }

    fn list(&self, request: &Value) -> String {
        let listed = self.streams().filter(|stream| stream.takes(request["subject"].as_str().unwrap_or(">")));
        let infos: Vec<String> = listed.map(|stream| stream.info(&Value::Null, self.now)).collect();
        assert!(infos.len() <= PAGE, "the fake lists only one page");
        format!(r#"{{"total":{},"limit":{PAGE},"streams":[{}]}}"#, infos.len(), infos.join(","))
    }

    fn check_subjects(&self, name: &str, config: &Value) -> Result<(), ApiError> {
        let subjects = Rules::of(config).subjects;
        let mut others = self.streams().filter(|stream| stream.name() != name);
        let overlap = others.any(|other| subjects.iter().any(|subject| other.takes(subject)));
        if overlap { Err(ApiError::SUBJECTS_OVERLAP) } else { Ok(()) }
    }

    fn create(&mut self, name: &str, config: &Value) -> Result<String, ApiError> {
        self.check_subjects(name, config)?;
        let stream = self.streams.entry(name.into()).or_insert_with(|| Stream::new(name, config, self.now));
        if stream.has_config(config) { Ok(stream.info(&Value::Null, self.now)) } else { Err(ApiError::NAME_IN_USE) }
    }

    fn update(&mut self, name: &str, config: &Value) -> Result<String, ApiError> {
        let now = self.now;
        self.check_subjects(name, config)?;
        let stream = self.led(name)?;
        stream.configure(config, now);
        Ok(stream.info(&Value::Null, now))
    }

    fn delete(&mut self, name: &str) -> Result<String, ApiError> {
        self.replace_leader(name, Duration::ZERO);
        let mut stream = self.streams.remove(name).ok_or(ApiError::NO_STREAM)?;
        stream.remove_before(u64::MAX, ">", Removal::StreamDeleted);
        self.changes.append(&mut stream.changes);
        Ok(success())
    }

    fn delete_consumer(&mut self, stream: &str, name: &str) -> Result<String, ApiError> {
        let mut consumer = self.existing(stream)?.consumers.remove(name).ok_or(ApiError::NO_CONSUMER)?;
        consumer.end_pulls("Consumer Deleted", &mut self.subscribers);
        Ok(success())
    }

    fn pull(&mut self, stream: &str, consumer: &str, reply: &str, request: &Value) -> Response {
        let now = self.now;
        let consumer = self.led(stream).ok().and_then(|stream| stream.consumers.get_mut(consumer));
        let Some(consumer) = consumer else { return Response::NotListening };
        consumer.pull(reply, request, now);
        Response::Taken
    }

    /// Sends a batch of records, and then a status that says how many more there are.
    fn get_directly(&mut self, stream: &str, reply: &str, request: &Value) -> Response {
        let Some(stream) = self.streams.get(stream) else { return Response::NotListening };
        let number = |name: &str| request[name].as_u64().expect("a direct get has every limit");
        let mut records = stream.matching(number("seq"), request["next_by_subj"].as_str().unwrap_or(">"));
        let mut previous = 0;
        let mut bytes = 0;
        for (sequence, record) in records.by_ref().take(number("batch") as usize) {
            let headers = numeric_headers(&[("Nats-Sequence", sequence), ("Nats-Last-Sequence", previous)]);
            self.subscribers.send(reply, &Message { headers: Some(headers), ..message(reply, record.payload.clone()) });
            previous = sequence;
            bytes += record.payload.len() as u64;
            if bytes >= number("max_bytes") {
                break;
            }
        }
        let end = match previous {
            0 => status(reply, 404, "Message Not Found", &[]),
            _ => status(reply, 204, "EOB", &[("Nats-Num-Pending", records.count() as u64)]),
        };
        self.subscribers.send(reply, &end);
        Response::Taken
    }
}

fn success() -> String {
    json!({"success": true}).to_string()
}

fn purge(stream: &mut Stream, request: &Value) -> String {
    let first_kept = request["seq"].as_u64().filter(|&sequence| sequence > 0).unwrap_or(u64::MAX);
    let purged = stream.remove_before(first_kept, request["filter"].as_str().unwrap_or(">"), Removal::Purged);
    json!({"success": true, "purged": purged}).to_string()
}

fn get(stream: &Stream, request: &Value) -> Result<String, ApiError> {
    let sequence = request["seq"].as_u64().unwrap_or(0);
    let found = match (request["last_by_subj"].as_str(), request["next_by_subj"].as_str()) {
        (Some(subject), _) => stream.last_on(subject),
        (None, Some(filter)) => stream.matching(sequence, filter).next(),
        (None, None) => stream.records.get(&sequence).map(|record| (sequence, record)),
    };
    let (sequence, record) = found.ok_or(ApiError::NO_MESSAGE)?;
    let subject = &record.subject;
    let time = rfc3339(Some(record.stored));
    let data = BASE64_STANDARD.encode(&record.payload);
    Ok(format!(r#"{{"message":{{"subject":"{subject}","seq":{sequence},"time":"{time}","data":"{data}"}}}}"#))
}

fn delete_message(stream: &mut Stream, request: &Value) -> Result<String, ApiError> {
    let was_there = stream.remove(request["seq"].as_u64().unwrap_or(0), Removal::Deleted);
    was_there.then(success).ok_or(ApiError::NOT_DELETED)
}

fn consumer_names(stream: &Stream) -> String {
    json!({"consumers": Vec::from_iter(stream.consumers.keys())}).to_string()
}

/// Creating a consumer that exists changes nothing. A work queue has only one consumer for each subject.
fn add_consumer(stream: &mut Stream, name: &str, request: &Value) -> Result<String, ApiError> {
    if !stream.consumers.contains_key(name) {
        let consumer = Consumer::new(format!("{}.{name}", stream.name()), &request["config"]);
        if stream.consumers.values().any(|other| other.shares_subjects_with(&consumer)) {
            return Err(ApiError::FILTER_IN_USE);
        }
        stream.consumers.insert(name.into(), consumer);
    }
    consumer_info(stream, name)
}

fn consumer_info(stream: &Stream, name: &str) -> Result<String, ApiError> {
    Ok(stream.consumers.get(name).ok_or(ApiError::NO_CONSUMER)?.info().to_string())
}
