//! Picking the entries of some ids out of records.

use std::collections::{BTreeSet, HashMap};

use uuid::Uuid;

use crate::entry::{Entry, Fact, Step, key_of_frame};
use crate::raw_story::RawStory;

/// The entries of some ids.
#[derive(Default)]
pub(crate) struct Found {
    pub wanted: BTreeSet<Uuid>,
    pub stories: HashMap<Uuid, RawStory>,
    /// The original id of each wanted id that a message was resent under.
    pub resent_as: HashMap<Uuid, Uuid>,
    /// Beyond this many bytes of entries, the last ids stop being wanted. The first always is.
    most_bytes: Option<usize>,
    bytes: usize,
}

impl Found {
    pub(crate) fn new(ids: impl IntoIterator<Item = Uuid>, most_bytes: Option<usize>) -> Self {
        Self { wanted: ids.into_iter().collect(), most_bytes, ..Self::default() }
    }

    pub(crate) fn add(&mut self, frame: &[u8]) {
        let Some(key) = key_of_frame(frame) else { return };
        if self.wanted.contains(&key.id) {
            let story = self.stories.entry(key.id).or_default();
            self.bytes -= story.bytes();
            story.add(frame);
            self.bytes += story.bytes();
            self.trim();
        // A new id is the last field of its entry, which spares nearly every entry the decoding.
        } else if frame.last_chunk().is_some_and(|end| self.wanted.contains(&Uuid::from_bytes(*end)))
            && let Some(Entry { fact: Fact::Copy { step: Step::Resent { new_id: Some(new_id), .. }, .. }, .. }) =
                Entry::read(frame)
        {
            self.resent_as.insert(new_id, key.id);
        }
    }

    fn trim(&mut self) {
        while self.wanted.len() > 1 && self.most_bytes.is_some_and(|most| self.bytes > most) {
            let story = self.wanted.pop_last().and_then(|id| self.stories.remove(&id));
            self.bytes -= story.map_or(0, |story| story.bytes());
        }
    }
}
