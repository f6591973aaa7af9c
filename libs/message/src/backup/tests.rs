//! The file's format, and which copies of a message a reader keeps.

use std::io::Cursor;

use bytes::Bytes;
use http::HeaderMap;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use uuid::Uuid;

use super::frame::MAGIC;
use super::*;
use crate::attempts::AttemptLog;
use crate::envelope::{Envelope, Message};
use crate::position::Position;
use crate::queue::{Lane, Queue};
use crate::time::Timestamp;

fn source(id: &str) -> Frame {
    Frame::Source(Source { id: id.into(), namespace: "n".into() })
}

/// The message with the number `id`. It was stored at the time `stored`, which is also its sequence.
fn saved(id: u128, queue: Queue, errors: u32, stored: u64) -> Saved {
    let mut envelope = Envelope::new(&Message {
        id: Uuid::from_u128(id),
        accepted: Timestamp(1),
        sender: "",
        idempotency_key: "",
        target: "/",
        headers: &HeaderMap::new(),
        body: b"",
    });
    envelope.attempt_log = Some(AttemptLog { errors, ..AttemptLog::default() });
    let position = Position { sequence: stored, stored: Timestamp(stored) };
    Saved { queue, lane: Lane::Durable, has_moved: false, position, payload: envelope.encode() }
}

fn queued(id: u128, stored: u64) -> Frame {
    Frame::Message(saved(id, Queue::Queue, 0, stored))
}

fn moved(id: u128, queue: Queue, errors: u32, stored: u64) -> Frame {
    Frame::Message(Saved { has_moved: true, ..saved(id, queue, errors, stored) })
}

fn file_of(frames: &[Frame]) -> Vec<u8> {
    let mut writer = BackupWriter::new(Vec::new()).unwrap();
    for frame in frames {
        writer.write(frame).unwrap();
    }
    writer.finish().unwrap()
}

fn read(file: &[u8], source: usize) -> Vec<Saved> {
    Backup::open(Cursor::new(file)).unwrap().messages(source).map(Result::unwrap).collect()
}

/// The number and the queue of each of the first source's messages, in the order of restoring.
fn restored(frames: &[Frame]) -> Vec<(u128, Queue)> {
    read(&file_of(frames), 0).iter().map(|saved| (saved.envelope().id.as_u128(), saved.queue)).collect()
}

fn refusal(file: &[u8]) -> BadFile {
    Backup::open(Cursor::new(file)).err().expect("the file is refused")
}

/// These bytes are what version 1 writes. They must stay readable, so never edit them.
#[test]
fn version_1_opens_whole() {
    let file = hex::decode(
        "77617973746174696f6e206261636b75700a0001530000001a44f3bb7c7b226964223a2264222c226e616d657370616365223a22\
         6e227da528cd114d000000169295deb4000100000000000000060000000000000009676f6e65b9da1f8b4d000000147c9bbf9800\
         0100000000000000070000000000000009686967970d8a430000003986745d8c7b227175657565223a227175657565222c226973\
         4e657753747265616d223a66616c73652c226669727374223a372c2267617073223a5b5d7d0a450fd745000000206d5f00ecc11b\
         fce7ee0dd3c3157b5390a9645dfb12b2d52b8732e37d7e4c4a92921d3af2951a533a",
    )
    .unwrap();
    let position = Position { sequence: 7, stored: Timestamp(9) };
    let message =
        Saved { queue: Queue::Queue, lane: Lane::Once, has_moved: false, position, payload: Bytes::from_static(b"hi") };
    assert_eq!(Backup::open(Cursor::new(&file)).unwrap().sources(), [Source { id: "d".into(), namespace: "n".into() }]);
    assert_eq!(read(&file, 0), [message]);
}

#[test]
fn a_keys_rejected_message_comes_before_those_that_wait_for_it() {
    let parked = moved(2, Queue::Retry, 0, 20);
    let rejected = moved(1, Queue::Retry, 3, 21);
    let order = restored(&[source("d"), queued(3, 10), parked, rejected, moved(0, Queue::Dead, 1, 5)]);
    assert_eq!(order, [(1, Queue::Retry), (2, Queue::Retry), (3, Queue::Queue), (0, Queue::Dead)]);
}

#[test]
fn a_message_that_moved_is_restored_once_and_as_it_was_last_seen() {
    let moves = [moved(1, Queue::Retry, 1, 20), moved(1, Queue::Retry, 2, 21), moved(1, Queue::Dead, 3, 22)];
    let frames = [&[source("d"), queued(1, 10)], &moves[..], &[source("other"), queued(1, 10)]].concat();
    assert_eq!(restored(&frames), [(1, Queue::Dead)]);
    assert_eq!(read(&file_of(&frames), 1).len(), 1, "another destination's copy is its own");
}

#[test]
fn a_resent_copy_is_no_earlier_state_of_its_original() {
    let mut resent = saved(1, Queue::Queue, 0, 10);
    let mut envelope = resent.envelope();
    envelope.requeued = Some(Timestamp(10));
    resent.payload = envelope.encode();

    let order = restored(&[source("d"), Frame::Message(resent), moved(1, Queue::Retry, 2, 20)]);

    assert_eq!(order, [(1, Queue::Retry), (1, Queue::Queue)]);
}

#[test]
fn a_cut_removes_only_what_came_before_it() {
    let cut = |is_new_stream, first| Frame::Cut(Cut { queue: Queue::Queue, is_new_stream, first, gaps: vec![3] });
    let before = [source("d"), queued(1, 1), queued(2, 2), queued(3, 3), queued(4, 4)];
    let ids = |after: &[Frame]| Vec::from_iter(restored(&[&before[..], after].concat()).iter().map(|(id, _)| *id));
    assert_eq!(ids(&[cut(false, 2)]), [2, 4]);
    assert_eq!(ids(&[cut(true, 5), queued(9, 1)]), [9]);
}

#[test]
fn each_kind_of_bad_file_has_its_own_cause() {
    let file = file_of(&[source("d"), queued(1, 1), queued(2, 2)]);
    let cause = |file: &[u8]| refusal(file).to_string();
    assert_eq!(cause(b"apiVersion: v1"), "is not a Waystation backup");
    assert!(cause(&[MAGIC, &[0, 2]].concat()).starts_with("has version 2 of the backup format"));
    assert!(cause(&[&file[..], &file].concat()).ends_with("more bytes follow the closing mark"));
    assert!(cause(&file_of(&[queued(1, 1)])).ends_with("belongs to no destination"));
    assert!(cause(&file_of(&[source("")])).ends_with("id must not be empty"));

    let mut last_message = Vec::new();
    queued(2, 2).write(&mut last_message);
    let start = file.windows(last_message.len()).position(|window| window == last_message).unwrap();
    let without_it = [&file[..start], &file[start + last_message.len()..]].concat();
    assert!(cause(&without_it).contains("a part is missing"));
}

fn any_messages() -> impl Strategy<Value = Vec<Saved>> {
    let message =
        (0..3_usize, any::<bool>(), any::<u64>(), any::<Vec<u8>>()).prop_map(|(queue, once, at, payload)| Saved {
            queue: Queue::ALL[queue],
            lane: if once { Lane::Once } else { Lane::Durable },
            has_moved: false,
            position: Position { sequence: at, stored: Timestamp(at) },
            payload: payload.into(),
        });
    prop::collection::vec(message, 0..8)
}

fn file_with(messages: &[Saved]) -> Vec<u8> {
    file_of(&Vec::from_iter([source("d")].into_iter().chain(messages.iter().cloned().map(Frame::Message))))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_written_is_read_back_in_each_queues_order(messages in any_messages()) {
        let mut expected = messages.clone();
        expected.sort_by_key(|saved| [1, 0, 2][saved.queue as usize]);
        prop_assert_eq!(read(&file_with(&messages), 0), expected);
    }

    #[test]
    fn a_file_that_is_cut_anywhere_is_refused_as_cut_short(messages in any_messages(), end: Index) {
        let file = file_with(&messages);
        let end = end.index(file.len());
        prop_assert!(matches!(refusal(&file[..end]), BadFile::CutShort(at) if at == end as u64));
    }

    #[test]
    fn a_file_with_any_byte_changed_is_refused_and_not_as_cut_short(
        messages in any_messages(),
        place: Index,
        change in 1..=255_u8,
    ) {
        let mut file = file_with(&messages);
        *place.get_mut(&mut file) ^= change;
        prop_assert!(!matches!(refusal(&file), BadFile::CutShort(_)));
    }
}
