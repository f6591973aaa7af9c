//! Writing a backup, checking one, and reading each of its messages once.
//!
//! A file is written front to back while messages move, so it may have several copies of one. The reader passes over a
//! copy if a later [`Cut`] says that it has left its queue, or if the message was saved again after a move.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bytes::Bytes;
use ring::digest::{Context, SHA256};

use super::frame::{BadFile, Cut, Frame, MAGIC, Saved, Source, VERSION};
use crate::envelope::CopyIdentity;
use crate::id::{DestinationId, IdError};
use crate::queue::{ENDPOINT, Queue};
use crate::time::Timestamp;

/// The most moves that a reader remembers. They are the last in the file, since cuts deal with the earlier ones.
const MAX_MOVES: usize = 100_000;

/// The most sources and runs of messages that a file may have together. A hub's own backup has a few for each destination.
const MAX_PARTS: usize = 500_000;

/// The longest name of a namespace that a source may have.
const MAX_NAMESPACE_BYTES: usize = 253;

/// How many bytes of a file's digest name it.
const NAME_BYTES: usize = 16;

/// The order in which a destination's messages are restored, which is their order within a key. A key's rejected
/// message comes first, although each retry has moved it behind those that wait for it.
const PHASES: [Phase; 4] = [
    Phase { queue: Queue::Retry, is_rejected: true },
    Phase { queue: Queue::Retry, is_rejected: false },
    Phase { queue: Queue::Queue, is_rejected: false },
    Phase { queue: Queue::Dead, is_rejected: false },
];

#[derive(Clone, Copy)]
struct Phase {
    queue: Queue,
    is_rejected: bool,
}

/// Writes a backup.
pub struct BackupWriter<W> {
    out: W,
    digest: Context,
}

impl<W: Write> BackupWriter<W> {
    /// Starts a file.
    pub fn new(out: W) -> io::Result<Self> {
        let mut writer = Self { out, digest: Context::new(&SHA256) };
        writer.put(&[MAGIC, &VERSION.to_be_bytes()].concat())?;
        Ok(writer)
    }

    /// Adds a frame.
    pub fn write(&mut self, frame: &Frame) -> io::Result<()> {
        let mut bytes = Vec::new();
        frame.write(&mut bytes);
        self.put(&bytes)
    }

    /// Adds the closing mark, without which the file is refused.
    pub fn finish(mut self) -> io::Result<W> {
        let digest = Bytes::copy_from_slice(self.digest.clone().finish().as_ref());
        self.write(&Frame::End(digest))?;
        self.out.flush()?;
        Ok(self.out)
    }

    fn put(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.digest.update(bytes);
        self.out.write_all(bytes)
    }
}

/// A backup that has been checked from its first byte to its last.
pub struct Backup<R> {
    input: R,
    name: String,
    index: Index,
}

/// Where everything is in a file.
#[derive(Default)]
struct Index {
    sources: Vec<Source>,
    /// For each of `sources`, the places of its three queues.
    places: Vec<[Places; 3]>,
    /// The position of each source in `sources`, by id.
    positions: HashMap<String, usize>,
    /// The source that the frames being read are about.
    current: Option<usize>,
    parts: usize,
    /// When the latest copy of each message that moved was stored.
    moves: HashMap<Identity, Timestamp>,
    moves_in_order: VecDeque<Identity>,
}

/// Where one queue's frames are.
#[derive(Default)]
struct Places {
    /// Each run is a stretch of the file that has nothing but this queue's messages.
    runs: Vec<Range<u64>>,
    last_cut: Option<u64>,
}

/// One destination's copy of one message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    source: usize,
    copy: CopyIdentity,
}

impl Identity {
    fn of(source: usize, saved: &Saved) -> Self {
        Self { source, copy: CopyIdentity::from(&saved.envelope()) }
    }
}

impl<R: Read + Seek> Backup<R> {
    /// Reads the whole file, and refuses it unless all of it is as it was written.
    pub fn open(mut input: R) -> Result<Self, BadFile> {
        let header = read_header(&mut input)?;
        let mut digest = Context::new(&SHA256);
        digest.update(&header);
        let mut offset = header.len() as u64;
        let mut index = Index::default();
        let expected = loop {
            let (frame, bytes) = Frame::read(&mut input, offset)?;
            let place = offset..offset + bytes.len() as u64;
            let added = match frame {
                Frame::End(expected) => break expected,
                Frame::Source(source) => index.add_source(source),
                Frame::Message(saved) => index.add_message(&saved, place.clone()),
                Frame::Cut(cut) => index.add_cut(&cut, offset),
            };
            added.map_err(|cause| BadFile::corrupt(offset, cause))?;
            if index.parts > MAX_PARTS {
                return Err(BadFile::corrupt(offset, format!("it has more than {MAX_PARTS} parts")));
            }
            digest.update(&bytes);
            offset = place.end;
        };
        if digest.finish().as_ref() != expected {
            return Err(BadFile::corrupt(offset, "the digest does not match, so a part is missing or out of place"));
        }
        if input.read(&mut [0])? > 0 {
            return Err(BadFile::corrupt(offset, "more bytes follow the closing mark"));
        }
        Ok(Self { input, name: hex::encode(&expected[..NAME_BYTES]), index })
    }

    /// A name that only files with the same content have.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whose queues the file has.
    pub fn sources(&self) -> &[Source] {
        &self.index.sources
    }

    /// The messages of the source at this position in [`Self::sources`], in the order in which to restore them.
    pub fn messages(&mut self, source: usize) -> Messages<'_, R> {
        let mut runs = VecDeque::new();
        for phase in PHASES {
            let places = &self.index.places[source][phase.queue as usize];
            runs.extend(places.runs.iter().map(|run| (phase, run.clone())));
        }
        Messages { backup: self, source, runs, is_in_run: false, cut: None }
    }
}

fn read_header(input: &mut impl Read) -> Result<Vec<u8>, BadFile> {
    let mut header = Vec::new();
    input.take(MAGIC.len() as u64 + 2).read_to_end(&mut header)?;
    let (magic, version) = header.split_at(header.len().min(MAGIC.len()));
    if !MAGIC.starts_with(magic) {
        return Err(BadFile::NotABackup);
    }
    match version.first_chunk().copied().map(u16::from_be_bytes) {
        None => Err(BadFile::CutShort(header.len() as u64)),
        Some(VERSION) => Ok(header),
        Some(other) => Err(BadFile::Version(other)),
    }
}

/// Why a frame that is whole cannot be a part of a backup.
#[derive(Debug, thiserror::Error)]
enum BadFrame {
    #[error("a destination's id {0}")]
    Id(IdError),
    #[error("a namespace's name is too long")]
    LongNamespace,
    #[error("a frame belongs to no destination")]
    NoSource,
    #[error("a held message is in a queue that held messages do not have")]
    HeldInOtherQueue,
}

impl Index {
    fn add_source(&mut self, source: Source) -> Result<(), BadFrame> {
        if source.id != ENDPOINT {
            DestinationId::new(&source.id).map_err(BadFrame::Id)?;
        }
        if source.namespace.len() > MAX_NAMESPACE_BYTES {
            return Err(BadFrame::LongNamespace);
        }
        let position = *self.positions.entry(source.id.clone()).or_insert(self.sources.len());
        if position == self.sources.len() {
            self.sources.push(source);
            self.places.push(Default::default());
            self.parts += 1;
        }
        self.current = Some(position);
        Ok(())
    }

    fn current(&self) -> Result<usize, BadFrame> {
        self.current.ok_or(BadFrame::NoSource)
    }

    fn add_message(&mut self, saved: &Saved, place: Range<u64>) -> Result<(), BadFrame> {
        let source = self.current()?;
        if self.sources[source].id == ENDPOINT && saved.queue != Queue::Queue {
            return Err(BadFrame::HeldInOtherQueue);
        }
        let runs = &mut self.places[source][saved.queue as usize].runs;
        match runs.last_mut() {
            Some(run) if run.end == place.start => run.end = place.end,
            _ => {
                runs.push(place);
                self.parts += 1;
            }
        }
        if saved.has_moved {
            self.remember_move(Identity::of(source, saved), saved.position.stored);
        }
        Ok(())
    }

    fn remember_move(&mut self, identity: Identity, stored: Timestamp) {
        if let Some(latest) = self.moves.get_mut(&identity) {
            *latest = stored.max(*latest);
            return;
        }
        if self.moves.len() == MAX_MOVES
            && let Some(oldest) = self.moves_in_order.pop_front()
        {
            self.moves.remove(&oldest);
        }
        self.moves.insert(identity, stored);
        self.moves_in_order.push_back(identity);
    }

    fn add_cut(&mut self, cut: &Cut, offset: u64) -> Result<(), BadFrame> {
        let source = self.current()?;
        let places = &mut self.places[source][cut.queue as usize];
        if cut.is_new_stream {
            places.runs.clear();
        }
        places.last_cut = Some(offset);
        Ok(())
    }

    fn has_later_copy(&self, source: usize, saved: &Saved) -> bool {
        self.moves.get(&Identity::of(source, saved)).is_some_and(|latest| *latest > saved.position.stored)
    }
}

/// One source's messages. It holds one at a time in memory.
pub struct Messages<'a, R> {
    backup: &'a mut Backup<R>,
    source: usize,
    /// What is left to read.
    runs: VecDeque<(Phase, Range<u64>)>,
    /// Whether the input stands at the start of what is left of the first run.
    is_in_run: bool,
    /// The cut that applies to the first run, if one does.
    cut: Option<Cut>,
}

impl<R: Read + Seek> Messages<'_, R> {
    fn read_next(&mut self) -> Result<Option<Saved>, BadFile> {
        while let Some((phase, run)) = self.runs.pop_front() {
            if !self.is_in_run {
                self.enter(phase.queue, run.start)?;
            }
            let (Frame::Message(saved), bytes) = Frame::read(&mut self.backup.input, run.start)? else {
                return Err(changed_at(run.start));
            };
            let rest = run.start + bytes.len() as u64..run.end;
            self.is_in_run = !rest.is_empty();
            if self.is_in_run {
                self.runs.push_front((phase, rest));
            }
            let has_left = self.cut.as_ref().is_some_and(|cut| cut.removes(saved.position.sequence));
            let is_outdated = has_left || self.backup.index.has_later_copy(self.source, &saved);
            if saved.is_rejected() == phase.is_rejected && !is_outdated {
                return Ok(Some(saved));
            }
        }
        Ok(None)
    }

    /// Reads the cut that applies to the run at `start`, and goes to that run.
    fn enter(&mut self, queue: Queue, start: u64) -> Result<(), BadFile> {
        let Backup { input, index, .. } = &mut *self.backup;
        self.cut = None;
        if let Some(offset) = index.places[self.source][queue as usize].last_cut.filter(|&offset| offset > start) {
            input.seek(SeekFrom::Start(offset))?;
            let (Frame::Cut(cut), _) = Frame::read(input, offset)? else { return Err(changed_at(offset)) };
            self.cut = Some(cut);
        }
        input.seek(SeekFrom::Start(start))?;
        Ok(())
    }
}

fn changed_at(offset: u64) -> BadFile {
    BadFile::corrupt(offset, "the file has changed since it was checked")
}

impl<R: Read + Seek> Iterator for Messages<'_, R> {
    type Item = Result<Saved, BadFile>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = self.read_next();
        if next.is_err() {
            self.runs.clear();
        }
        next.transpose()
    }
}
