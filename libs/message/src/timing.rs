//! The durations that the hub's promises rest on, and the assertions that tie them together.
//!
//! Each is used in another crate. They stand here so that none can change without the others.

use std::time::Duration;

/// A pod that has been silent for this long writes to no queue, so the operator need not wait for it.
pub const PRESENCE: Duration = Duration::from_secs(12);
/// How long a pod acts on a config that it cannot confirm.
pub const CONFIRMED_FOR: Duration = Duration::from_secs(8);
/// How long ingest usually gives a message to be stored. It checks its config again before it goes on for longer.
pub const STORE_TIMEOUT: Duration = Duration::from_secs(4);

// A write by an old config has ended before the operator stops waiting for its pod, and deletes a queue.
const _: () = assert!(CONFIRMED_FOR.as_millis() + STORE_TIMEOUT.as_millis() <= PRESENCE.as_millis());

/// A copy is stored at most this long after the time in its entry in history.
pub const STORED_WITHIN: Duration = Duration::from_secs(5);
/// How long a record of history that NATS does not take goes on being tried.
pub const HISTORY_RETRY_FOR: Duration = Duration::from_mins(1);
/// An arrival is written to history at most this long after its message was accepted.
pub const ARRIVAL_WRITTEN_WITHIN: Duration = Duration::from_mins(2);

// History does not take a copy that is still being stored for one that has left its queue.
const _: () = assert!(STORE_TIMEOUT.as_millis() < STORED_WITHIN.as_millis());

// A search of history starts early enough to find an arrival that was written late.
const _: () = assert!(STORE_TIMEOUT.as_millis() + HISTORY_RETRY_FOR.as_millis() < ARRIVAL_WRITTEN_WITHIN.as_millis());

/// How long a write to a queue waits for its answer.
pub const WRITE_ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a write goes on being tried after its first failure, as while NATS elects a leader.
pub const WRITE_RETRY_FOR: Duration = Duration::from_secs(4);
/// How long a stream remembers the id of a move. It is NATS's default.
const DUPLICATE_WINDOW: Duration = Duration::from_mins(2);
/// A move that began this long before a backup may not have removed its original yet.
pub const MAX_MOVE_TIME: Duration = Duration::from_secs(10);

// The last try of a move is still known as a repeat of the first.
const _: () =
    assert!(2 * WRITE_ANSWER_TIMEOUT.as_millis() + WRITE_RETRY_FOR.as_millis() < DUPLICATE_WINDOW.as_millis());

// A backup knows a move whose copy is stored, and whose answer is still on its way.
const _: () = assert!(WRITE_ANSWER_TIMEOUT.as_millis() <= MAX_MOVE_TIME.as_millis());

/// The operator deletes an empty retry queue or empty dead letters after this long without a write.
pub const UNNEEDED_AFTER: Duration = Duration::from_mins(5);
/// How long a writer takes a retry queue or dead letters to exist, after it has seen them.
pub const EXISTS_FOR: Duration = Duration::from_mins(1);
/// How long a retry queue is taken for the same stream, after one of its messages has been found in it.
pub const CHECK_VALID_FOR: Duration = Duration::from_millis(100);

// No stream is deleted while it has the id of a move that may be repeated.
const _: () = assert!(DUPLICATE_WINDOW.as_millis() < UNNEEDED_AFTER.as_millis());

// A writer that keeps a stream in use checks it again before the operator may delete it.
const _: () = assert!(EXISTS_FOR.as_millis() < UNNEEDED_AFTER.as_millis());

// A removal by sequence cannot hit a message of a stream that has been made again.
const _: () = assert!(CHECK_VALID_FOR.as_millis() < UNNEEDED_AFTER.as_millis());

/// A writer wakes a lane's owner at most this often.
pub const NUDGE_INTERVAL: Duration = Duration::from_secs(1);
/// An empty lane gives its consumer up when nothing has been written to it for this long.
pub const IDLE_AFTER: Duration = Duration::from_secs(30);

// The first write to a lane that has given its consumer up always wakes the owner.
const _: () = assert!(NUDGE_INTERVAL.as_millis() < IDLE_AFTER.as_millis());

/// How long the tombstone of a deleted key stays, for readers to see it.
pub const TOMBSTONE_LIFE: Duration = Duration::from_secs(30);
/// How long a copy of the state bucket may be resumed from a checkpoint.
pub const CHECKPOINT_LIFE: Duration = Duration::from_secs(15);

// A reader that resumes from a checkpoint sees every deletion since.
const _: () = assert!(CHECKPOINT_LIFE.as_millis() < TOMBSTONE_LIFE.as_millis());
