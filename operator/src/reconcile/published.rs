//! The published config as one operator knows it, and the terms that keep a deposed operator from replacing it.
//!
//! An operator's term is one more than that of the first config that it reads. It publishes only by a compare-and-set
//! on the revision that it last read, and gives up as soon as it reads a config from a later term.

use waystation_cluster::Snapshot;
use waystation_jetstream::{Error, Nats};

use crate::error::OperatorError;

/// An operator's place in the succession of leaders.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Term {
    /// It reads files, and takes part in no election.
    Unelected,
    /// It has been elected, and has not read the config yet.
    Elected,
    /// It has chosen this number, and has not published a config with it yet.
    Claimed(u64),
    /// It has published a config with this number.
    Held(u64),
}

impl Term {
    /// The term after reading a config that was written in the term `found`.
    fn after_reading(self, found: u64) -> Result<Self, Error> {
        match self {
            Self::Elected => Ok(Self::Claimed(found + 1)),
            // Two operators that start from the same config choose the same number. The first to publish has it.
            Self::Claimed(own) if found >= own => Err(Error::Deposed),
            Self::Held(own) if found > own => Err(Error::Deposed),
            term => Ok(term),
        }
    }
}

pub(super) struct Published {
    nats: Nats,
    term: Term,
    /// The config that was last read or written. It stays in memory if NATS loses it, and is then published again.
    pub snapshot: Snapshot,
    /// Its revision, while NATS has it.
    revision: Option<u64>,
}

impl Published {
    pub(super) fn new(nats: Nats, term: Term) -> Self {
        Self { nats, term, snapshot: Snapshot::default(), revision: None }
    }

    /// The config, if NATS has one.
    pub(super) fn stored(&self) -> Option<&Snapshot> {
        self.revision.map(|_| &self.snapshot)
    }

    /// The term to write into the next config.
    pub(super) fn term(&self) -> u64 {
        match self.term {
            Term::Claimed(own) | Term::Held(own) => own,
            Term::Unelected | Term::Elected => self.snapshot.term,
        }
    }

    /// Whether the stored config carries this operator's term. Until it does, the operator deletes nothing.
    pub(super) fn is_own(&self) -> bool {
        self.stored().is_some_and(|snapshot| snapshot.term == self.term())
    }

    /// Reads the config if it has changed. It fails with [`Error::Deposed`] if a later operator has written it.
    pub(super) async fn refresh(&mut self) -> Result<(), OperatorError> {
        if Some(Snapshot::revision(&self.nats).await?) == self.revision {
            return Ok(());
        }
        let found = Snapshot::load(&self.nats).await?;
        self.term = self.term.after_reading(found.as_ref().map_or(0, |(snapshot, _)| snapshot.term))?;
        self.revision = found.as_ref().map(|(_, revision)| *revision);
        if let Some((snapshot, _)) = found {
            self.snapshot = snapshot;
        }
        Ok(())
    }

    /// Publishes a config, unless it is the stored one. Returns the config that it has replaced.
    pub(super) async fn replace(&mut self, next: Snapshot) -> Result<Option<Snapshot>, OperatorError> {
        if self.stored().is_some_and(|stored| stored.generation == next.generation) {
            return Ok(None);
        }
        self.revision = Some(next.publish(&self.nats, self.revision.unwrap_or(0)).await?);
        if let Term::Claimed(own) = self.term {
            self.term = Term::Held(own);
        }
        Ok(Some(std::mem::replace(&mut self.snapshot, next)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operator_gives_way_to_a_later_term_and_to_a_rival_that_published_first() {
        assert_eq!(Term::Elected.after_reading(4), Ok(Term::Claimed(5)));
        assert_eq!(Term::Claimed(5).after_reading(4), Ok(Term::Claimed(5)));
        assert_eq!(Term::Claimed(5).after_reading(5), Err(Error::Deposed));
        assert_eq!(Term::Held(5).after_reading(5), Ok(Term::Held(5)));
        assert_eq!(Term::Held(5).after_reading(6), Err(Error::Deposed));
    }

    #[test]
    fn a_config_without_a_term_deposes_nobody() {
        assert_eq!(Term::Held(5).after_reading(0), Ok(Term::Held(5)));
        assert_eq!(Term::Unelected.after_reading(9), Ok(Term::Unelected));
    }
}
