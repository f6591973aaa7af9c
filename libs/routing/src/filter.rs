//! A destination's `include` and `exclude` lists.

use std::collections::{BTreeSet, HashSet};
use std::fmt;
use std::sync::Arc;

use crate::expression::{Expression, Variable, Variables};
use crate::failure::{EvaluationError, Interrupted, Stop};

/// A message matches if it meets any entry of `include` and no entry of `exclude`.
///
/// An entry that names what the message lacks is not met. One that fails in any other way may leave the filter undecided.
#[derive(Clone)]
pub struct Filter {
    /// The entries that let a message in. A destination that takes every message has [`Criterion::All`] here.
    pub include: Vec<Criterion>,
    /// The entries that keep a message out.
    pub exclude: Vec<Criterion>,
}

/// One entry of a filter.
#[derive(Clone)]
pub enum Criterion {
    /// Every message meets it.
    All,
    /// Messages from one company meet it. Ids are in the form that [`canonical_id`](crate::canonical_id) gives.
    Company {
        /// The company's id.
        id: String,
        /// If given, the message must also be from one of these applications.
        applications: Option<HashSet<String>>,
    },
    /// Messages on which the expression is true meet it.
    Cel(Arc<Expression>),
}

/// The place of an entry in a filter. It is shown as `include[0]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A position in `include`.
    Include(usize),
    /// A position in `exclude`.
    Exclude(usize),
}

/// An entry that has no answer for a message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{entry}.{kind}: {failure}")]
pub struct FilterError {
    /// Which entry it is.
    pub entry: Entry,
    /// The entry's field, which is `cel` or `company`.
    pub kind: &'static str,
    /// Why it has no answer.
    pub failure: EvaluationError,
}

/// Which entries of a filter a message met.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Verdict {
    /// The destination is not offered this sender's messages, so no entry was tried.
    pub is_withheld: bool,
    /// The position of the first `include` entry that was met.
    pub included_by: Option<usize>,
    /// The position of the first `exclude` entry that was met. That list is read only if the message may be included.
    pub excluded_by: Option<usize>,
    /// The first entry that failed and could have changed the outcome. If there is one, the filter is undecided.
    pub undecided: Option<FilterError>,
    /// The entries that were not met because the message lacks what they name. Only `explain` collects them.
    pub lacking: Vec<FilterError>,
    /// The entries that failed in any other way, whether or not that matters. Only `explain` collects them.
    pub failed: Vec<FilterError>,
}

impl Verdict {
    /// Whether the destination gets the message.
    pub fn matches(&self) -> bool {
        self.included_by.is_some() && self.excluded_by.is_none() && self.undecided.is_none()
    }
}

/// What one list of a filter says of a message.
enum Answer {
    MetBy(usize),
    NotMet,
    /// No entry is met, and this one has failed.
    Undecided(FilterError),
}

impl Filter {
    /// The entry at a place, if there is one.
    pub fn criterion(&self, entry: Entry) -> Option<&Criterion> {
        match entry {
            Entry::Include(position) => self.include.get(position),
            Entry::Exclude(position) => self.exclude.get(position),
        }
    }

    /// Every expression in the filter, with its place.
    pub fn expressions(&self) -> impl Iterator<Item = (Entry, &Expression)> {
        let included = (0..).map(Entry::Include).zip(&self.include);
        let excluded = (0..).map(Entry::Exclude).zip(&self.exclude);
        included.chain(excluded).filter_map(|(entry, criterion)| match criterion {
            Criterion::Cel(expression) => Some((entry, &**expression)),
            _ => None,
        })
    }

    pub(crate) fn judge(&self, variables: &Variables<'_, '_>) -> Result<Verdict, Interrupted> {
        let mut verdict = Verdict::default();
        match answer(&self.include, Entry::Include, variables, &mut verdict)? {
            Answer::MetBy(position) => verdict.included_by = Some(position),
            Answer::NotMet => return Ok(verdict),
            Answer::Undecided(error) => verdict.undecided = Some(error),
        }
        match answer(&self.exclude, Entry::Exclude, variables, &mut verdict)? {
            Answer::MetBy(position) => verdict = Verdict { excluded_by: Some(position), undecided: None, ..verdict },
            Answer::NotMet => {}
            Answer::Undecided(error) => verdict.undecided = verdict.undecided.or(Some(error)),
        }
        Ok(verdict)
    }

    /// The companies that a message must be from, or `None` if a message can match without being from one.
    pub(crate) fn required_companies(&self) -> Option<BTreeSet<&str>> {
        let ids = self.include.iter().map(|criterion| match criterion {
            Criterion::Company { id, .. } => Some(id.as_str()),
            _ => None,
        });
        ids.collect()
    }

    /// Whether judging a message may need its body. The company and the application may be in the body too.
    pub(crate) fn may_read_body(&self) -> bool {
        self.include.iter().chain(&self.exclude).any(|criterion| match criterion {
            Criterion::All => false,
            Criterion::Company { .. } => true,
            Criterion::Cel(expression) => expression.variables().any(Variable::may_read_body),
        })
    }
}

/// Tries `criteria` until the message meets one.
fn answer(
    criteria: &[Criterion],
    entry_at: fn(usize) -> Entry,
    variables: &Variables<'_, '_>,
    verdict: &mut Verdict,
) -> Result<Answer, Interrupted> {
    let mut first_error = None;
    for (position, criterion) in criteria.iter().enumerate() {
        let error = |failure| FilterError { entry: entry_at(position), kind: criterion.kind(), failure };
        match criterion.is_met(variables) {
            Ok(true) => return Ok(Answer::MetBy(position)),
            Err(Stop::Missing(cause)) if variables.name_what_is_missing() => {
                verdict.lacking.push(error(EvaluationError::new(cause)));
            }
            Ok(false) | Err(Stop::Missing(_)) => {}
            Err(Stop::Error(failure) | Stop::OverBudget(failure)) => {
                verdict.failed.extend(variables.name_what_is_missing().then(|| error(failure.clone())));
                first_error = first_error.or(Some(error(failure)));
            }
            Err(Stop::Interrupted) => return Err(Interrupted),
        }
    }
    Ok(first_error.map_or(Answer::NotMet, Answer::Undecided))
}

impl Criterion {
    fn kind(&self) -> &'static str {
        match self {
            Self::All => "all",
            Self::Company { .. } => "company",
            Self::Cel(_) => "cel",
        }
    }

    fn is_met(&self, variables: &Variables<'_, '_>) -> Result<bool, Stop> {
        let fields = variables.fields();
        match self {
            Self::All => Ok(true),
            Self::Company { id, applications } => {
                let is_company = fields.company().map(|company| company == Some(id));
                let is_application = match applications {
                    Some(ids) if is_company != Ok(false) => {
                        fields.application().map(|application| application.is_some_and(|id| ids.contains(id)))
                    }
                    _ => Ok(true),
                };
                // Either id can rule a message out, even if the other cannot be read.
                if is_application == Ok(false) {
                    return Ok(false);
                }
                is_application.and(is_company).map_err(|failure| Stop::Error(failure.clone()))
            }
            Self::Cel(expression) => expression.is_true(variables),
        }
    }
}

impl fmt::Display for Criterion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all"),
            Self::Company { id, applications: None } => write!(f, "company {id}"),
            Self::Company { id, .. } => write!(f, "company {id}, and one of its applications"),
            Self::Cel(expression) => write!(f, "cel {}", expression.source()),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Include(position) => write!(f, "include[{position}]"),
            Self::Exclude(position) => write!(f, "exclude[{position}]"),
        }
    }
}
