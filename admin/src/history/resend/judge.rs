//! Which messages a step sends, and which of the others its caller may learn of.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use uuid::Uuid;
use waystation_api::Address;
use waystation_cluster::{Destined, Withheld};
use waystation_history::{Arrivals, Keyed, RawStory, Reader, Story};
use waystation_jetstream::Error;
use waystation_message::{Envelope, StoryKey, Timestamp};
use waystation_routing::Standing;

use super::step::{ResendStep, Verdict};
use crate::error::ApiError;
use crate::history::choice::Choice;
use crate::history::group::Group;
use crate::history::selector::is_by_content;
use crate::history::tell::{self, Use};

/// How many stories are read between two turns for the operator's other work.
const STORIES_PER_TURN: usize = 1000;

/// The arrival that stands for a message that a request names.
pub(super) struct Named {
    pub key: StoryKey,
    pub raw: RawStory,
    pub choice: Choice,
}

/// Why the destination's filter does not take a message.
enum NotRouted {
    Unwanted,
    Undecided,
}

impl ResendStep<'_> {
    /// The named messages that are to be sent. It refuses an id that would stand for more than one.
    pub(super) async fn find_named(&mut self, reader: &mut Reader) -> Result<Vec<Named>, ApiError> {
        let found = reader.find(&Vec::from_iter(self.request.messages.iter().map(|address| address.id))).await?;
        let mut all = Vec::new();
        let mut seen = HashSet::new();
        for &address in self.request.messages.iter().filter(|&address| seen.insert(address)) {
            let uses =
                found.get(&address.id).map(|raw| tell::uses(reader, address, raw, self.selector.idempotency_window));
            let mut wanted = Vec::new();
            for one in uses.into_iter().flatten().filter(|one| one.is_named) {
                wanted.extend(self.if_wanted(reader, one).await?);
            }
            if let [.., earlier, later] = &wanted[..] {
                let [earlier, later] = [earlier, later].map(|one| Address::of(one.key.id, one.key.accepted));
                let advice = format!("name one by its address, such as {earlier} or {later}");
                return Err(ApiError::new(400, format!("{} messages have the id {address}: {advice}", wanted.len())));
            }
            if wanted.is_empty() && self.request.after.is_none() {
                self.done.not_found.push(address);
            }
            all.append(&mut wanted);
        }
        all.sort_by_key(|named| named.key);
        all.dedup_by_key(|named| named.key);
        Ok(all)
    }

    /// All of a message's arrivals are judged together. Only the one that came nearest to the destination is read and
    /// sent, since a repeat of a key may have another body.
    async fn if_wanted(&self, reader: &Reader, Use { raw: whole, arrivals, .. }: Use) -> Result<Option<Named>, Error> {
        let choice = self.choose(&reader.story(&whole));
        let Some(key) = arrivals.chosen_for(self.goal.destination) else { return Ok(None) };
        let Some(raw) = arrivals.filter(|raw| raw.read().key == key).map(|own| own.whole()) else { return Ok(None) };
        let is_selected = raw.read().arrival.is_some_and(|arrival| self.selector.wants_arrival(&arrival));
        let is_wanted = choice != Choice::Skip && is_selected && self.walk.rest().contains(&key);
        Ok((is_wanted && !self.is_hidden(reader, &raw).await?).then_some(Named { key, raw, choice }))
    }

    /// Whether a team may not learn that a message exists, since the destination neither got it nor would get it.
    async fn is_hidden(&self, reader: &Reader, raw: &RawStory) -> Result<bool, Error> {
        if !self.action.is_scoped {
            return Ok(false);
        }
        let stories = [(raw.read().key, raw.clone())];
        let Some(group) = Group::take(reader, &mut &stories[..], |_| true).await? else { return Ok(true) };
        let (_, story) = &group.stories[0];
        Ok(self.is_anothers(story, group.body_of(story)).await)
    }

    pub(super) fn choose(&self, story: &Story<'_>) -> Choice {
        if self.selector.wants_story(story, Some(self.goal.destination)) {
            self.goal.choose(story)
        } else {
            Choice::Skip
        }
    }

    /// The choices for the arrivals that share their message with others. All of a message's arrivals are judged
    /// together, and at most one of them is sent.
    pub(super) async fn choose_for_repeated(
        &self,
        reader: &mut Reader,
        stories: &[(StoryKey, RawStory)],
    ) -> Result<HashMap<StoryKey, Choice>, Error> {
        let mut keyed = Vec::new();
        for group in stories.chunks(STORIES_PER_TURN) {
            for story in group.iter().map(|(_, raw)| reader.story(raw)) {
                // What the other arrivals show can only be a reason to leave one out, or can decide a duplicate's state.
                let may_be_sent = self.choose(&story) != Choice::Skip || story.is_duplicate_at(self.goal.destination);
                keyed.extend(Keyed::of(&story).filter(|_| may_be_sent));
            }
            tokio::task::yield_now().await;
        }
        let mut choices = HashMap::new();
        let choose = |reader: &Reader, keys: &[StoryKey], message: &Arrivals| {
            let chosen = message.chosen_for(self.goal.destination);
            let choice = self.choose(&reader.story(&message.whole()));
            choices.extend(keys.iter().map(|&key| (key, if Some(key) == chosen { choice } else { Choice::Skip })));
        };
        reader.visit_repeated(&keyed, self.selector.idempotency_window, choose).await?;
        Ok(choices)
    }

    pub(super) async fn judge(&self, story: &Story<'_>, choice: Choice, group: &Group<'_>) -> Verdict {
        let message = match (choice, group.body_of(story)) {
            (Choice::Skip, _) => return Verdict::Skip,
            (_, message) if self.would_reveal(story, message).await => return Verdict::Skip,
            _ if self.selector.lacks_a_field(story) => return Verdict::Unsearched,
            (Choice::Unknown, _) => return Verdict::Unknown,
            (Choice::Send, None) => return Verdict::WithoutBody,
            (Choice::Send, Some(message)) => message,
        };
        if let Some(cel) = &self.selector.cel {
            match cel.matches(message).await {
                Some(true) => {}
                Some(false) => return Verdict::Skip,
                None => return Verdict::Unsearched,
            }
        }
        let new_id = self.request.new_ids.then(|| new_id(message, self.goal.run));
        match self.route(message).await {
            Ok(destined) => Verdict::Send(Box::new(message.resent_as(new_id)), destined, self.goal.occasion(story)),
            Err(NotRouted::Undecided) => Verdict::Unsearched,
            Err(NotRouted::Unwanted)
                if self.goal.missing
                    || (story.hold.is_some() && story.delivery_to(self.goal.destination).is_none()) =>
            {
                Verdict::Skip
            }
            Err(NotRouted::Unwanted) => Verdict::Filtered,
        }
    }

    /// Whether counting a message would tell a team what is in one that is another's.
    async fn would_reveal(&self, story: &Story<'_>, message: Option<&Envelope>) -> bool {
        self.action.is_scoped && is_by_content(&self.request.select) && self.is_anothers(story, message).await
    }

    /// Whether the destination has had no copy of a message, and would not be given one now.
    async fn is_anothers(&self, story: &Story<'_>, message: Option<&Envelope>) -> bool {
        if story.delivery_to(self.goal.destination).is_some() {
            return false;
        }
        let Some(message) = message else { return true };
        matches!(self.route(message).await, Err(NotRouted::Unwanted))
    }

    /// The destination, if its filter matches. A costly filter is not left to the dispatcher, or the message would be
    /// counted as resent, dropped there, and then be missing again.
    async fn route(&self, message: &Envelope) -> Result<Destined, NotRouted> {
        let mut routed = self.config.route_held(message).await;
        if routed.has_undecided() {
            return Err(NotRouted::Undecided);
        }
        let destined = routed.copies.pop().ok_or(NotRouted::Unwanted)?;
        let mut trial = message.clone();
        trial.unfiltered = match destined.standing {
            Standing::Matched => false,
            Standing::Deferred => true,
            Standing::Undecided(_) => return Err(NotRouted::Undecided),
        };
        match destined.target.filter(&trial).await {
            Ok(()) => Ok(Destined { standing: Standing::Matched, ..destined }),
            Err(Withheld::Unwanted) => Err(NotRouted::Unwanted),
            Err(Withheld::Undecided(_)) => Err(NotRouted::Undecided),
        }
    }
}

/// The id that a message has in one run. It carries the message's own time, which leads to the message's story.
fn new_id(message: &Envelope, run: Timestamp) -> Uuid {
    let mut random = [0; 10];
    for (half, bytes) in random.chunks_mut(5).enumerate() {
        let mut hasher = DefaultHasher::new();
        (half, message.id, run).hash(&mut hasher);
        bytes.copy_from_slice(&hasher.finish().to_be_bytes()[..5]);
    }
    uuid::Builder::from_unix_timestamp_millis(message.accepted.0 / 1000, &random).into_uuid()
}
