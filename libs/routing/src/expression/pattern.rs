//! The regular expressions of `matches`, and what compiling and running one costs.

use regex::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind, Look};

use crate::budget::Meter;
use crate::failure::Stop;

/// The sizes within which a pattern is tried, so that a small one is not charged as if it were large. The last is the
/// `regex` crate's own limit.
const SIZE_LIMITS: [usize; 4] = [16 << 10, 128 << 10, 1 << 20, 10 << 20];

/// A literal pattern that compiles to more than this is not kept in memory, and is compiled at each use.
const MAX_KEPT_SIZE: usize = 1 << 20;

const COMPILED_BYTES_PER_STEP: usize = 8;

/// Parsing one byte of a pattern can take this much, since a class such as `\w` stands for hundreds of ranges.
const PARSER_STEPS_PER_BYTE: usize = 200;
const PARSER_MEMORY_PER_BYTE: usize = 4096;

/// A search takes at worst the text's length times the pattern's width. This many of those count as one step.
const SEARCH_WORK_PER_STEP: usize = 16;

/// What is done with each literal pattern of an expression. As a rule that is [`Pattern::precompile`].
pub(super) type Precompile<'a> = dyn FnMut(&str) -> Result<Option<Pattern>, String> + 'a;

/// A compiled regular expression.
pub(super) struct Pattern {
    regex: Regex,
    /// About how many positions of the pattern a search may have to follow at once.
    width: usize,
    /// How far into a text a search can get, if the pattern is anchored at the start and cannot repeat for ever.
    reach: Option<usize>,
}

impl Pattern {
    /// Compiles a literal pattern to keep it. Returns `Ok(None)` for a valid one that is too large for that, and the
    /// reason for an invalid one.
    pub(super) fn precompile(source: &str) -> Result<Option<Self>, String> {
        let syntax = regex_syntax::parse(source).map_err(|error| match error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            other => other.to_string(),
        })?;
        match Self::within(source, &syntax, MAX_KEPT_SIZE) {
            Some(pattern) => Ok(Some(pattern)),
            None => Regex::new(source).map(|_| None).map_err(|error| error.to_string()),
        }
    }

    /// The size of a pattern once it is compiled, rounded up to a power of two, unless that is above `most`.
    /// An invalid pattern has the size 0.
    pub(super) fn compiled_size(source: &str, most: usize) -> Option<usize> {
        let doubling = std::iter::successors(Some(SIZE_LIMITS[0]), |size| size.checked_mul(2));
        for size in doubling.take_while(|size| *size <= most) {
            match RegexBuilder::new(source).size_limit(size).build() {
                Ok(_) => return Some(size),
                Err(regex::Error::CompiledTooBig(_)) => {}
                Err(_) => return Some(0),
            }
        }
        None
    }

    /// Compiles a pattern during an evaluation.
    pub(super) fn compile(source: &str, meter: &Meter<'_>) -> Result<Self, Stop> {
        let invalid = || Stop::error("the pattern of `matches` is not a valid regular expression");
        let parser_steps = source.len().saturating_mul(PARSER_STEPS_PER_BYTE);
        meter.reserve(source.len().saturating_mul(PARSER_MEMORY_PER_BYTE))?;
        meter.spend(parser_steps)?;
        let Ok(syntax) = regex_syntax::parse(source) else { return Err(invalid()) };
        for limit in SIZE_LIMITS {
            meter.reserve(limit)?;
            meter.spend(parser_steps + limit / COMPILED_BYTES_PER_STEP)?;
            if let Some(pattern) = Self::within(source, &syntax, limit) {
                return Ok(pattern);
            }
        }
        Err(invalid())
    }

    fn within(source: &str, syntax: &Hir, size_limit: usize) -> Option<Self> {
        let regex = RegexBuilder::new(source).size_limit(size_limit).build().ok()?;
        let properties = syntax.properties();
        let is_anchored = properties.look_set_prefix().contains(Look::Start);
        Some(Self { regex, width: width(syntax), reach: properties.maximum_len().filter(|_| is_anchored) })
    }

    /// Whether the pattern matches anywhere in `text`.
    pub(super) fn is_match(&self, text: &str, meter: &Meter<'_>) -> Result<bool, Stop> {
        let searched = self.reach.map_or(text.len(), |reach| reach.min(text.len()));
        meter.spend(searched.saturating_mul(self.width) / SEARCH_WORK_PER_STEP)?;
        Ok(self.regex.is_match(text))
    }
}

fn width(syntax: &Hir) -> usize {
    /// A search is seldom at many places of one literal at once.
    const LITERAL_BYTES_PER_POSITION: usize = 8;
    match syntax.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len().div_ceil(LITERAL_BYTES_PER_POSITION),
        HirKind::Capture(group) => width(&group.sub),
        HirKind::Repetition(repeat) => {
            let copies = repeat.max.unwrap_or(repeat.min).max(1);
            width(&repeat.sub).saturating_mul(copies as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => parts.iter().map(width).fold(0, usize::saturating_add),
    }
}
