//! Reading one page of a queue, from either end, and with only the messages that are wanted.

use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio::time::Instant;
use waystation_api::{MessageSummary, Order, PageQuery, answer_words};
use waystation_jetstream::Error;
use waystation_queue::{Browser, QueueStream, Record};

/// How long a page may search. It then ends with what it has found, and says where to go on.
const SEARCH_TIME: Duration = Duration::from_secs(1);

/// The fewest sequences that are read at a time on the way back from a queue's end.
const MIN_RANGE: u64 = 64;
/// A range with more records than this is too wide to be read whole.
const MAX_PER_RANGE: usize = 4 * MIN_RANGE as usize;

/// The messages of a page, and the `after` of the next one.
pub(crate) struct Found {
    pub messages: Vec<MessageSummary>,
    pub next: Option<u64>,
}

/// Reads up to `limit` messages. Only their summaries are kept, since their bodies may be large.
pub(crate) async fn read(
    stream: &QueueStream,
    query: &PageQuery,
    limit: usize,
    summarize: impl Fn(&Record) -> MessageSummary,
) -> Result<Found, Error> {
    let wanted = Wanted::new(query.status, query.contains.as_deref());
    read_wanted(stream, query, limit, &wanted, summarize).await
}

/// Reads a page of an ordered destination's retry queue: the rejected messages, and then those that wait behind them.
pub(crate) async fn read_blocking_first(
    stream: &QueueStream,
    query: &PageQuery,
    limit: usize,
    summarize: impl Fn(&Record) -> MessageSummary,
) -> Result<Found, Error> {
    // A retry queue has no packs, so a bookmark's part is free to say which of the two lists it is in.
    const AMONG_REJECTED: Option<u8> = Some(1);
    const AMONG_WAITING: Option<u8> = Some(2);
    let Bookmark { mut sequence, part } = query.after.unwrap_or(0).into();
    if query.order == Order::Newest || (sequence > 0 && part.is_none()) {
        return read(stream, query, limit, summarize).await;
    }
    let mut wanted = Wanted::new(query.status, query.contains.as_deref());
    let mut messages = Vec::new();
    if part != AMONG_WAITING {
        let started = Instant::now();
        while let Some(record) = stream.next_rejected(sequence).await? {
            sequence = record.position.sequence;
            messages.extend(Some(summarize(&record)).filter(|message| wanted.allows(message)));
            if messages.len() == limit || started.elapsed() > SEARCH_TIME {
                return Ok(Found { messages, next: Some(Bookmark { sequence, part: AMONG_REJECTED }.into()) });
            }
        }
        sequence = 0;
    }
    wanted.leaves_out_rejected = true;
    let query = PageQuery { after: Some(sequence), ..query.clone() };
    let waiting = read_wanted(stream, &query, limit - messages.len(), &wanted, summarize).await?;
    messages.extend(waiting.messages);
    Ok(Found { messages, next: waiting.next.map(|sequence| Bookmark { sequence, part: AMONG_WAITING }.into()) })
}

async fn read_wanted(
    stream: &QueueStream,
    query: &PageQuery,
    limit: usize,
    wanted: &Wanted,
    summarize: impl Fn(&Record) -> MessageSummary,
) -> Result<Found, Error> {
    let after = query.after.map(Bookmark::from);
    // A page that ended inside a pack leaves the rest of that pack to the next.
    let reread = after.map_or(0, |after| after.part.is_some().into());
    let mut walk = match query.order {
        Order::Oldest => {
            let start = after.map_or(0, |after| after.sequence.saturating_sub(reread));
            Walk::Forward(Box::new(Browser::open(stream.clone(), start).await?))
        }
        Order::Newest => {
            let last = Browser::open(stream.clone(), 0).await?.last();
            let end = after.map_or(last, |after| (after.sequence + reread).saturating_sub(1).min(last));
            Walk::Backward { end, width: MIN_RANGE }
        }
    };
    let is_new = |message: &MessageSummary| match query.order {
        Order::Oldest => after.is_none_or(|after| Bookmark::of(message) > after),
        Order::Newest => after.is_none_or(|after| Bookmark::of(message) < after),
    };
    let started = Instant::now();
    let mut messages = Vec::new();
    // One message beyond the page shows that there is another page.
    while messages.len() <= limit {
        let batch = walk.batch(stream, &summarize).await?;
        let Some(reached) = batch.last().map(|message| message.sequence) else { break };
        messages.extend(batch.into_iter().filter(|message| is_new(message) && wanted.allows(message)));
        if messages.len() <= limit && wanted.is_selective() && started.elapsed() > SEARCH_TIME {
            return Ok(Found { messages, next: Some(reached) });
        }
    }
    let next = (messages.len() > limit).then(|| Bookmark::of(&messages[limit - 1]).into());
    messages.truncate(limit);
    Ok(Found { messages, next })
}

/// Where a page has ended. As a number it is a plain sequence, unless that is inside a pack.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
struct Bookmark {
    sequence: u64,
    part: Option<u8>,
}

impl Bookmark {
    /// The part stands above this many bits of sequence. The whole stays below 2^53, which any reader of JSON keeps.
    const SEQUENCE_BITS: u32 = 46;

    fn of(message: &MessageSummary) -> Self {
        Self { sequence: message.sequence, part: message.part }
    }
}

impl From<u64> for Bookmark {
    fn from(number: u64) -> Self {
        match u8::try_from(number >> Self::SEQUENCE_BITS) {
            Ok(part @ 1..) => Self { sequence: number % (1 << Self::SEQUENCE_BITS), part: Some(part) },
            _ => Self { sequence: number, part: None },
        }
    }
}

impl From<Bookmark> for u64 {
    fn from(Bookmark { sequence, part }: Bookmark) -> Self {
        sequence + (Self::from(part.unwrap_or(0)) << Bookmark::SEQUENCE_BITS)
    }
}

/// The filter of a list, which a replay can have too.
pub(crate) struct Wanted {
    status: Option<u16>,
    /// In lower case.
    text: String,
    leaves_out_rejected: bool,
}

impl Wanted {
    pub(crate) fn new(status: Option<u16>, text: Option<&str>) -> Self {
        Self { status, text: text.unwrap_or_default().to_lowercase(), leaves_out_rejected: false }
    }

    pub(crate) fn is_selective(&self) -> bool {
        self.status.is_some() || !self.text.is_empty() || self.leaves_out_rejected
    }

    pub(crate) fn allows(&self, message: &MessageSummary) -> bool {
        let has_text = |field: &str| field.to_lowercase().contains(&self.text);
        self.status.is_none_or(|status| message.last_status == Some(status))
            && !(self.leaves_out_rejected && message.first_error_at.is_some())
            && (has_text(&message.path)
                || has_text(&percent_decode_str(&message.path).decode_utf8_lossy())
                || has_text(&answer_words(message.last_status, message.excerpt.as_deref().unwrap_or_default()))
                || has_text(&message.id.to_string()))
    }
}

enum Walk {
    Forward(Box<Browser>),
    /// NATS reads only forward, so this walk reads one range after another, each ending where the last began.
    Backward {
        /// The last sequence of the next range.
        end: u64,
        width: u64,
    },
}

impl Walk {
    /// The next messages, in the walk's order. It is empty at the end.
    async fn batch(
        &mut self,
        stream: &QueueStream,
        summarize: &impl Fn(&Record) -> MessageSummary,
    ) -> Result<Vec<MessageSummary>, Error> {
        let (end, width) = match self {
            Self::Forward(browser) => return Ok(browser.batch().await?.iter().map(summarize).collect()),
            Self::Backward { end, width } => (end, width),
        };
        // The range grows across a gap, and shrinks when it has landed among too many messages.
        while *end > 0 {
            let after = end.saturating_sub(*width);
            let browser = Browser::open(stream.clone(), after).await?.until(*end);
            let Some(mut messages) = read_range(browser, summarize).await? else {
                *width = (*width / 4).max(MIN_RANGE);
                continue;
            };
            *end = after;
            if messages.len() < MAX_PER_RANGE / 2 {
                *width = width.saturating_mul(2);
            }
            if !messages.is_empty() {
                messages.reverse();
                return Ok(messages);
            }
        }
        Ok(Vec::new())
    }
}

/// All the messages in a range, unless there are too many.
async fn read_range(
    mut browser: Browser,
    summarize: &impl Fn(&Record) -> MessageSummary,
) -> Result<Option<Vec<MessageSummary>>, Error> {
    let mut messages = Vec::new();
    let mut records = 0;
    while records <= MAX_PER_RANGE {
        let batch = browser.batch().await?;
        if batch.is_empty() {
            return Ok(Some(messages));
        }
        records += batch.chunk_by(|one, next| one.position == next.position).count();
        messages.extend(batch.iter().map(summarize));
    }
    Ok(None)
}
