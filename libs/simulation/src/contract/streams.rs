//! The cases about streams and their messages.

#![expect(missing_docs, reason = "each case's name says what it holds a server to")]

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Client, error_code, eventually, header, next, status_of};

const ID: &str = "Nats-Msg-Id";
const LAST_SEQUENCE: &str = "Nats-Expected-Last-Sequence";
const LAST_ON_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence";

/// A server has one code for a wrong sequence, and a cluster has a second for one that is still being stored.
fn is_conflict(answer: &Value) -> bool {
    matches!(error_code(answer), Some(10071 | 10164))
}

pub async fn a_full_stream_refuses_and_keeps_all_under_a_lower_limit(client: &Client) {
    // Each record takes 100 bytes.
    let payload = "x".repeat(67);
    client.create(json!({"max_bytes": 350})).await;
    for sequence in 1..=3 {
        assert_eq!(client.publish("s.a", &[], &payload).await["seq"], sequence);
    }
    let refusal = client.publish("s.a", &[(ID, "refused")], &payload).await;
    assert_eq!(error_code(&refusal), Some(10077));
    assert_eq!(refusal["error"]["description"], "maximum bytes exceeded");

    client.configure("UPDATE", json!({"max_bytes": 150})).await;
    assert_eq!(client.state().await["bytes"], 300);
    assert_eq!(error_code(&client.publish("s.a", &[], "").await), Some(10077));

    client.configure("UPDATE", json!({"max_bytes": 1000})).await;
    let stored = client.publish("s.a", &[(ID, "refused")], &payload).await;
    assert_eq!((&stored["seq"], &stored["duplicate"]), (&json!(4), &Value::Null), "a refusal leaves no id behind");
    assert_eq!(client.state().await["bytes"], 438, "headers take room too");
}

pub async fn a_stream_that_discards_old_messages_keeps_the_newest(client: &Client) {
    client.create(json!({"retention": "limits", "discard": "old", "max_bytes": 100})).await;
    client.fill(&["s.a", "s.b", "s.c", "s.d"]).await;
    assert_eq!(client.extent().await, [2, 3, 4]);

    let changes = json!({"retention": "limits", "discard": "old", "max_age": 200_000_000});
    assert_eq!(client.configure("UPDATE", changes).await["config"]["duplicate_window"], 200_000_000);
    eventually("all have expired", async || (client.extent().await == [0, 5, 4]).then_some(())).await;
}

pub async fn an_id_is_remembered_for_its_window_even_without_its_message(client: &Client) {
    let created = client.configure("CREATE", json!({})).await;
    assert_eq!(created["config"]["duplicate_window"], 120_000_000_000_u64);
    client.publish("s.a", &[(ID, "k")], "first").await;
    client.api("STREAM.PURGE.S", json!({})).await;
    let repeat = client.publish("s.b", &[(ID, "k")], "second").await;
    assert_eq!((&repeat["seq"], &repeat["duplicate"]), (&json!(1), &json!(true)));
    assert_eq!(client.extent().await, [0, 2, 1]);

    client.create(json!({"name": "BRIEF", "subjects": ["brief"], "duplicate_window": 200_000_000})).await;
    let is_stored_again = async || (client.publish("brief", &[(ID, "k")], "").await["seq"] == 2).then_some(());
    eventually("the id is forgotten", is_stored_again).await;
}

pub async fn an_expected_sequence_must_hold_unless_the_id_is_known(client: &Client) {
    client.create(json!({})).await;
    assert_eq!(client.publish("s.a", &[(LAST_SEQUENCE, "0"), (ID, "move")], "").await["seq"], 1);
    assert!(is_conflict(&client.publish("s.a", &[(LAST_SEQUENCE, "0")], "").await));
    assert!(is_conflict(&client.publish("s.a", &[(LAST_SEQUENCE, "2")], "").await));
    assert_eq!(client.publish("s.a", &[(LAST_SEQUENCE, "1"), (ID, "move")], "").await["duplicate"], true);
    // A cluster looks at the id first, and a single server at the sequence. Neither stores the repeat.
    let repeat = client.publish("s.a", &[(LAST_SEQUENCE, "0"), (ID, "move")], "").await;
    assert!(repeat["duplicate"] == true || is_conflict(&repeat), "{repeat}");

    client.api("STREAM.PURGE.S", json!({})).await;
    assert_eq!(client.publish("s.a", &[(LAST_SEQUENCE, "1")], "").await["seq"], 2, "a purge keeps the sequence");
}

pub async fn a_key_keeps_its_last_value_and_is_written_by_compare_and_set(client: &Client) {
    client.create(json!({"retention": "limits", "max_msgs_per_subject": 1})).await;
    assert_eq!(client.publish("s.key", &[(LAST_ON_SUBJECT, "0")], "one").await["seq"], 1);
    assert_eq!(client.publish("s.other", &[(LAST_ON_SUBJECT, "0")], "").await["seq"], 2);
    for stale in ["0", "2"] {
        assert!(is_conflict(&client.publish("s.key", &[(LAST_ON_SUBJECT, stale)], "two").await));
    }
    assert_eq!(client.publish("s.key", &[(LAST_ON_SUBJECT, "1")], "two").await["seq"], 3);
    assert_eq!(client.extent().await, [2, 2, 3]);

    client.api("STREAM.MSG.DELETE.S", json!({"seq": 3, "no_erase": true})).await;
    assert!(is_conflict(&client.publish("s.key", &[(LAST_ON_SUBJECT, "3")], "three").await));
    assert_eq!(client.publish("s.key", &[(LAST_ON_SUBJECT, "0")], "three").await["seq"], 4);
}

pub async fn info_has_the_totals_the_gaps_and_the_subjects(client: &Client) {
    client.create(json!({})).await;
    assert_eq!(client.extent().await, [0, 0, 0]);
    assert_eq!(client.state().await["last_ts"], "0001-01-01T00:00:00Z");
    client.fill(&["s.a", "s.b.1", "s.b.1", "s.b.2", "s.b.2", "s.c"]).await;
    for sequence in [1, 4] {
        assert_eq!(
            client.api("STREAM.MSG.DELETE.S", json!({"seq": sequence, "no_erase": true})).await["success"],
            true
        );
    }
    assert_eq!(error_code(&client.api("STREAM.MSG.DELETE.S", json!({"seq": 4, "no_erase": true})).await), Some(10043));

    assert_eq!(client.extent().await, [4, 2, 6]);
    let info = client.api("STREAM.INFO.S", json!({"subjects_filter": "s.b.*", "deleted_details": true})).await;
    assert_eq!((&info["total"], &info["state"]["subjects"]), (&json!(2), &json!({"s.b.1": 2, "s.b.2": 1})));
    assert_eq!((&info["state"]["num_deleted"], &info["state"]["deleted"]), (&json!(1), &json!([4])));
    let first = client.api("STREAM.MSG.GET.S", json!({"seq": 2})).await;
    assert_eq!(info["state"]["first_ts"], first["message"]["time"]);
}

pub async fn a_message_is_found_by_sequence_or_by_subject(client: &Client) {
    client.create(json!({})).await;
    client.fill(&["s.a", "s.b", "s.a", "s.c"]).await;
    let get = async |request| client.api("STREAM.MSG.GET.S", request).await;
    let second = get(json!({"seq": 2})).await;
    assert_eq!((&second["message"]["subject"], &second["message"]["data"]), (&json!("s.b"), &json!("cy5i")));
    assert_eq!(get(json!({"last_by_subj": "s.a"})).await["message"]["seq"], 3);
    assert_eq!(get(json!({"seq": 0, "next_by_subj": "s.*"})).await["message"]["seq"], 1);
    assert_eq!(get(json!({"seq": 2, "next_by_subj": "s.a"})).await["message"]["seq"], 3);
    for request in [json!({"seq": 5}), json!({"last_by_subj": "s.d"}), json!({"seq": 4, "next_by_subj": "s.a"})] {
        assert_eq!(error_code(&get(request).await), Some(10037));
    }
}

pub async fn a_purge_ends_before_its_sequence_and_keeps_to_its_filter(client: &Client) {
    client.create(json!({})).await;
    client.fill(&["s.a", "s.a", "s.a", "s.b", "s.a"]).await;
    assert_eq!(client.api("STREAM.PURGE.S", json!({"seq": 3})).await["purged"], 2);
    assert_eq!(client.api("STREAM.PURGE.S", json!({"seq": 3})).await["purged"], 0);
    assert_eq!(client.api("STREAM.PURGE.S", json!({"filter": "s.b"})).await["purged"], 1);
    assert_eq!(client.extent().await, [2, 3, 5]);
    assert_eq!(client.api("STREAM.PURGE.S", json!({"seq": 6})).await["purged"], 2);
    assert_eq!(client.extent().await, [0, 6, 5]);
}

pub async fn a_stream_that_is_made_again_starts_over(client: &Client) {
    client.create(json!({})).await;
    client.publish("s.a", &[(ID, "k")], "").await;
    assert_eq!(client.api("STREAM.DELETE.S", Value::Null).await["success"], true);
    for operation in ["STREAM.INFO.S", "STREAM.DELETE.S", "CONSUMER.NAMES.S"] {
        assert_eq!(error_code(&client.api(operation, Value::Null).await), Some(10059), "{operation}");
    }
    assert_eq!(error_code(&client.api("STREAM.MSG.GET.S", json!({"seq": 1})).await), Some(10059));
    assert_eq!(error_code(&client.configure("UPDATE", json!({})).await), Some(10059));

    client.create(json!({})).await;
    let stored = client.publish("s.a", &[(ID, "k")], "").await;
    assert_eq!((&stored["seq"], &stored["duplicate"]), (&json!(1), &Value::Null));
}

pub async fn streams_keep_their_names_and_subjects_apart(client: &Client) {
    let marked = |mark| json!({"metadata": {"made": mark}});
    client.create(marked("first")).await;
    client.create(marked("first")).await;
    assert_eq!(error_code(&client.configure("CREATE", marked("second")).await), Some(10058));
    assert_eq!(error_code(&client.configure("CREATE", json!({"name": "T", "subjects": ["s.a"]})).await), Some(10065));
    client.create(json!({"name": "T", "subjects": ["t.a"]})).await;

    let listed = client.api("STREAM.LIST", json!({"subject": "s.>", "offset": 0})).await;
    assert_eq!((&listed["total"], &listed["streams"][0]["config"]["metadata"]["made"]), (&json!(1), &json!("first")));
}

pub async fn a_missing_stream_is_silent_while_someone_else_subscribes(client: &Client) {
    assert_eq!(status_of(&next(&mut client.send("s.a", &[], Bytes::new()).await).await), Some(503));

    let mut everything = client.transport.subscribe("s.>".into()).await.expect("a subscription");
    let mut answers = client.send("s.a", &[], Bytes::new()).await;
    assert_eq!(next(&mut everything).await.subject.as_str(), "s.a");
    assert!(timeout(Duration::from_millis(500), answers.next()).await.is_err());
}

pub async fn a_direct_get_sends_a_batch_and_says_what_is_left(client: &Client) {
    // A replica that is behind could answer too, so this stream has none.
    client.create(json!({"retention": "limits", "allow_direct": true, "num_replicas": 1})).await;
    client.fill(&["s.a", "s.b", "s.a", "s.a"]).await;
    let batch_from = async |sequence: u64| {
        let request = json!({"seq": sequence, "next_by_subj": "s.a", "batch": 2, "max_bytes": 1000});
        client.send_json("DIRECT.GET.S", request).await
    };
    let finds_nothing = async || (status_of(&next(&mut batch_from(5).await).await) == Some(404)).then_some(());
    eventually("the stream answers direct gets", finds_nothing).await;

    let mut answers = batch_from(1).await;
    for (sequence, previous) in [("1", "0"), ("3", "1")] {
        let answer = next(&mut answers).await;
        assert_eq!(header(&answer, "Nats-Sequence"), Some(sequence));
        assert_eq!(header(&answer, "Nats-Last-Sequence"), Some(previous));
        assert_eq!(answer.payload, "s.a");
    }
    let end = next(&mut answers).await;
    assert_eq!((status_of(&end), header(&end, "Nats-Num-Pending")), (Some(204), Some("1")));
}
