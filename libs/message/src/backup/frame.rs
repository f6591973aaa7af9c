//! The format of a backup. All numbers are big-endian.
//!
//! A file is the line `waystation backup`, a version of 2 bytes, and then frames.
//!
//! | Bytes | A frame |
//! |---|---|
//! | 1, 4 | its kind, and the length of its content |
//! | 4 | the CRC-32 of those, so that a damaged length is not taken for a file that is cut short |
//! | n, 4 | its content, and the CRC-32 of that |
//!
//! | Kind | Content |
//! |---|---|
//! | `S` | A [`Source`], as JSON. The frames up to the next one are about its queues |
//! | `M` | A [`Saved`] message: its queue (1), flags (1), sequence (8), the time it was stored (8), and its stored bytes |
//! | `C` | A [`Cut`], as JSON |
//! | `E` | The SHA-256 of every byte before this frame, which is the last |

use std::io::{self, Read};

use bytes::{Buf, BufMut, Bytes};
use flate2::Crc;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::envelope::Envelope;
use crate::position::Position;
use crate::queue::{Lane, Queue};
use crate::time::Timestamp;

/// The version of the format that this build writes and reads.
pub const VERSION: u16 = 1;

pub(super) const MAGIC: &[u8] = b"waystation backup\n";

/// NATS takes no message above 64 MiB.
const MAX_CONTENT_BYTES: u32 = 65 << 20;
const HEAD_BYTES: usize = 1 + 4;
const CHECKSUM_BYTES: usize = 4;

const ONCE_FLAG: u8 = 1;
const MOVED_FLAG: u8 = 2;

/// Why a file cannot be restored. Each text reads on from the file's name.
#[derive(Debug, thiserror::Error)]
pub enum BadFile {
    /// It does not start as a backup does.
    #[error("is not a Waystation backup")]
    NotABackup,
    /// It has this version.
    #[error("has version {0} of the backup format, and this program reads version {VERSION}")]
    Version(u16),
    /// It ends at this byte, before its last frame.
    #[error("is cut short: it ends after {0} bytes, before its closing mark")]
    CutShort(u64),
    /// A frame is not as it was written.
    #[error("is corrupt at byte {offset}: {cause}")]
    Corrupt {
        /// Where the frame starts.
        offset: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// The system could not read it.
    #[error("cannot be read")]
    Unreadable(#[from] io::Error),
}

impl BadFile {
    pub(super) fn corrupt(offset: u64, cause: impl ToString) -> Self {
        Self::Corrupt { offset, cause: cause.to_string() }
    }
}

/// Whose queues some messages come from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    /// The destination's id, or [`crate::ENDPOINT`] for held messages.
    pub id: String,
    /// The namespace that the queues belonged to. It is empty for held messages.
    pub namespace: String,
}

/// A message, as one of the queues held it.
#[derive(Clone, Debug, PartialEq)]
pub struct Saved {
    /// The queue that it was in.
    pub queue: Queue,
    /// Its half of the queue.
    pub lane: Lane,
    /// It moved there during the backup, so the file may have an earlier copy of it.
    pub has_moved: bool,
    /// Its place in that queue.
    pub position: Position,
    /// Its stored bytes, which need not be an envelope that this version reads.
    pub payload: Bytes,
}

impl Saved {
    /// The message, as this version reads it.
    pub fn envelope(&self) -> Envelope {
        Envelope::decode(self.payload.clone(), self.position.stored)
    }

    /// Whether it waited on a backoff step, and not behind another message of its key.
    pub fn is_rejected(&self) -> bool {
        self.queue == Queue::Retry && self.envelope().attempt_log.is_some_and(|log| log.errors > 0)
    }

    fn read(mut content: Bytes) -> Option<Self> {
        let queue = *Queue::ALL.get(usize::from(content.try_get_u8().ok()?))?;
        let flags = content.try_get_u8().ok().filter(|flags| flags & !(ONCE_FLAG | MOVED_FLAG) == 0)?;
        let sequence = content.try_get_u64().ok()?;
        let stored = Timestamp(content.try_get_u64().ok()?);
        Some(Self {
            queue,
            lane: if flags & ONCE_FLAG == 0 { Lane::Durable } else { Lane::Once },
            has_moved: flags & MOVED_FLAG != 0,
            position: Position { sequence, stored },
            payload: content,
        })
    }

    /// The bytes that come before the payload.
    fn prefix(&self) -> Vec<u8> {
        let once = if self.lane == Lane::Once { ONCE_FLAG } else { 0 };
        let moved = if self.has_moved { MOVED_FLAG } else { 0 };
        let mut prefix = vec![self.queue as u8, once | moved];
        prefix.put_u64(self.position.sequence);
        prefix.put_u64(self.position.stored.0);
        prefix
    }
}

/// Says which of a queue's messages that came earlier in the file have since left that queue. Each of them has been
/// finished, or is further on in the file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cut {
    /// The queue.
    pub queue: Queue,
    /// All of them have left, because the queue's stream was made again.
    pub is_new_stream: bool,
    /// Those with a lower sequence have left.
    pub first: u64,
    /// Those with these sequences have left. They are in ascending order.
    pub gaps: Vec<u64>,
}

impl Cut {
    pub(super) fn removes(&self, sequence: u64) -> bool {
        sequence < self.first || self.gaps.binary_search(&sequence).is_ok()
    }
}

/// One part of a backup.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// The frames that follow are about these queues.
    Source(Source),
    /// A message.
    Message(Saved),
    /// Some earlier messages have left their queue.
    Cut(Cut),
    /// The file's digest.
    End(Bytes),
}

impl Frame {
    /// Appends the frame's bytes.
    pub fn write(&self, out: &mut Vec<u8>) {
        let (kind, prefix, rest) = match self {
            Self::Source(source) => (b'S', Vec::new(), encode(source)),
            Self::Message(saved) => (b'M', saved.prefix(), saved.payload.clone()),
            Self::Cut(cut) => (b'C', Vec::new(), encode(cut)),
            Self::End(digest) => (b'E', Vec::new(), digest.clone()),
        };
        let head_at = out.len();
        out.put_u8(kind);
        out.put_u32((prefix.len() + rest.len()) as u32);
        out.put_u32(checksum(&out[head_at..]));
        let content_at = out.len();
        out.put_slice(&prefix);
        out.put_slice(&rest);
        out.put_u32(checksum(&out[content_at..]));
    }

    /// Reads every frame in `bytes`.
    pub fn read_all(mut bytes: &[u8]) -> Result<Vec<Self>, BadFile> {
        let length = bytes.len();
        let mut frames = Vec::new();
        while !bytes.is_empty() {
            let offset = (length - bytes.len()) as u64;
            frames.push(Self::read(&mut bytes, offset)?.0);
        }
        Ok(frames)
    }

    /// Reads the frame that starts at `offset`, where `input` is now. Returns it with its bytes.
    pub(super) fn read(input: &mut impl Read, offset: u64) -> Result<(Self, Bytes), BadFile> {
        let mut bytes = Vec::new();
        let head = read_checked(input, HEAD_BYTES, &mut bytes, offset)?;
        let kind = head[0];
        let length = (&head[1..]).get_u32();
        if length > MAX_CONTENT_BYTES {
            return Err(BadFile::corrupt(offset, format!("a frame cannot have {length} bytes")));
        }
        read_checked(input, length as usize, &mut bytes, offset)?;
        let bytes = Bytes::from(bytes);
        let content = bytes.slice(HEAD_BYTES + CHECKSUM_BYTES..bytes.len() - CHECKSUM_BYTES);
        let bad_json = |error| BadFile::corrupt(offset, error);
        let frame = match kind {
            b'S' => Self::Source(serde_json::from_slice(&content).map_err(bad_json)?),
            b'C' => Self::Cut(serde_json::from_slice(&content).map_err(bad_json)?),
            b'M' => {
                Self::Message(Saved::read(content).ok_or_else(|| BadFile::corrupt(offset, "a message is malformed"))?)
            }
            b'E' => Self::End(content),
            _ => return Err(BadFile::corrupt(offset, format!("no frame has the kind {kind}"))),
        };
        Ok((frame, bytes))
    }
}

/// Appends `length` bytes and their checksum to `frame`, which starts at `offset`. Returns those bytes.
fn read_checked<'a>(
    input: &mut impl Read,
    length: usize,
    frame: &'a mut Vec<u8>,
    offset: u64,
) -> Result<&'a [u8], BadFile> {
    let start = frame.len();
    let wanted = length + CHECKSUM_BYTES;
    frame.reserve_exact(wanted);
    if input.take(wanted as u64).read_to_end(frame)? < wanted {
        return Err(BadFile::CutShort(offset + frame.len() as u64));
    }
    let (bytes, mut expected) = frame[start..].split_at(length);
    if checksum(bytes) != expected.get_u32() {
        return Err(BadFile::corrupt(offset, "a checksum does not match"));
    }
    Ok(bytes)
}

fn encode(value: &impl Serialize) -> Bytes {
    serde_json::json!(value).to_string().into()
}

fn checksum(bytes: &[u8]) -> u32 {
    let mut crc = Crc::new();
    crc.update(bytes);
    crc.sum()
}
