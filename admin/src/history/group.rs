//! Taking stories a few at a time, so that their bodies fit in memory.

use std::collections::{BTreeSet, HashMap};

use waystation_history::{RawStory, Reader, Story};
use waystation_jetstream::Error;
use waystation_message::{Envelope, StoryKey};

/// A group ends at whichever of these it reaches first.
const MAX_STORIES: usize = 512;
const MAX_RECORDS: usize = 64;
const MAX_BYTES: u64 = 2 << 20;

/// Some stories in a row, and the bodies of those that need one.
pub(super) struct Group<'a> {
    pub stories: Vec<(StoryKey, Story<'a>)>,
    bodies: HashMap<StoryKey, Envelope>,
}

impl<'a> Group<'a> {
    /// Takes the next group off the front of `rest`, unless that is empty.
    pub(super) async fn take(
        reader: &Reader,
        rest: &mut &'a [(StoryKey, RawStory)],
        needs_body: impl Fn(&Story<'_>) -> bool,
    ) -> Result<Option<Self>, Error> {
        let mut stories = Vec::new();
        let mut places = BTreeSet::new();
        let mut bytes = 0;
        while stories.len() < MAX_STORIES
            && places.len() < MAX_RECORDS
            && bytes < MAX_BYTES
            && let Some((key, raw)) = rest.split_off_first()
        {
            let story = reader.story(raw);
            if let Some((_, place)) = story.body.filter(|_| needs_body(&story))
                && places.insert(place)
            {
                bytes += place.record_bytes;
            }
            stories.push((*key, story));
        }
        // The reconciler shares this thread.
        tokio::task::yield_now().await;
        let bodies = reader.store().bodies(&places).await?;
        Ok((!stories.is_empty()).then_some(Self { stories, bodies }))
    }

    /// A story's message, if history still has it and it was asked for.
    pub(super) fn body_of(&self, story: &Story<'_>) -> Option<&Envelope> {
        self.bodies.get(&story.body?.0)
    }
}
