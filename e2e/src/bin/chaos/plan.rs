//! The faults of a run, drawn from its seed.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

/// How many processes of each role the hub has.
pub const OPERATORS: usize = 2;
pub const INGESTS: usize = 2;
pub const DISPATCHERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    /// When the fault begins, or as soon after that as its subject is free.
    pub due: Duration,
    pub lasts: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Service(Role, usize, Harm),
    /// The NATS node that leads this group when the fault begins.
    Leader(Group, Harm),
    /// The NATS node that leads this group, and the next node.
    Quorum(Group, Harm),
    /// The machine of the NATS node that leads this group loses power.
    PowerCut(Group),
    /// The machines of all NATS nodes lose power at once.
    Blackout,
    /// `waystation resend` queues the latest messages again for the healthy destination.
    Resend,
    /// A command is killed as soon as its action has begun.
    CallerLeaves(Action),
    /// The cramped destination is offline until ingest has refused a message for its full queue.
    FillQueue,
    /// The same while its queue is elastic and the pool has nothing free.
    FillPool,
    /// The cramped queue grows and is shrunk again. The harm is done while an update of its size is under way.
    Resize(Resizer, Harm),
    /// The link from the leading operator to the API server. Meanwhile the edited destination gets a new revision.
    ApiLink(LinkFault),
    /// `kubectl replace` on every resource, again and again, with the API server far from the operators.
    Replace,
    Edit(Edit),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// The purged destination's backlog is purged.
    Purge,
    /// The rejecting destination's dead letters are replayed, to be rejected again.
    Replay,
}

/// Who takes part in a change of size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resizer {
    /// The leading operator.
    Operator,
    /// The ingest pod with this index, which races the other one.
    Ingest(usize),
    /// The leader of NATS's cluster, through which every update goes.
    Nats,
}

/// A cut or a stall lasts until the standby has taken over, and then for the fault's own length.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LinkFault {
    Cut,
    Stall,
    Delay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Operator,
    Ingest,
    Dispatcher,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Kill,
    Freeze,
    /// SIGTERM, and a new start once it has exited.
    Restart,
    CutLinks,
    StallLinks,
    DelayLinks,
}

/// A Raft group of NATS.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Group {
    Cluster,
    Leases,
    HealthyQueue,
    OrderedQueue,
}

/// A change to the manifests, undone when the fault ends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Edit {
    Hold,
    Suspend,
    Retune,
    AddDestination,
    /// Every resource gets another label, and the Secret loses the label that lets the hub use it.
    Relabel,
    /// The recreated destination is deleted, and applied again once it is gone.
    Recreate,
    /// The cramped queue has no size of its own. It is a part of [`Kind::FillPool`] and [`Kind::Resize`].
    Unsize,
    /// Some senders' messages go to many more destinations, and no sender keeps to its pace.
    Crowd,
}

impl Kind {
    /// Whether the two may not overlap. A process has one fault at a time, and so has NATS as a whole, so that only
    /// [`Kind::Quorum`] and [`Kind::Blackout`] take the quorum away.
    pub fn excludes(self, other: Self) -> bool {
        self.needs_absence_of(other) || other.needs_absence_of(self)
    }

    fn harms_nats(self) -> bool {
        matches!(
            self,
            Self::Leader(..) | Self::Quorum(..) | Self::PowerCut(_) | Self::Blackout | Self::Resize(Resizer::Nats, _)
        )
    }

    fn needs_absence_of(self, other: Self) -> bool {
        match (self, other) {
            _ if self.harms_nats() && other.harms_nats() => true,
            // A takeover needs a standby that is well.
            (Self::ApiLink(_), Self::ApiLink(_) | Self::Replace | Self::Service(Role::Operator, ..)) => true,
            // Replacing strips the finalizer. A Destination that is deleted just then leaves its queues behind.
            (Self::Replace, Self::Edit(Edit::AddDestination | Edit::Recreate | Edit::Crowd)) => true,
            (Self::FillPool | Self::Resize(..), Self::FillQueue | Self::FillPool | Self::Resize(..)) => true,
            // No size changes while NATS is down, so there would be no update to catch.
            (Self::Resize(..), Self::Quorum(..) | Self::Blackout) => true,
            // A full pool has no room for a new destination.
            (Self::FillPool, Self::Edit(Edit::AddDestination | Edit::Recreate | Edit::Crowd)) => true,
            (Self::Resize(Resizer::Operator, _), Self::ApiLink(_) | Self::Service(Role::Operator, ..)) => true,
            (Self::Resize(Resizer::Ingest(index), _), Self::Service(Role::Ingest, at, _)) => index == at,
            (Self::CallerLeaves(_), Self::CallerLeaves(_)) => true,
            (Self::Service(role, index, _), Self::Service(other, at, _)) => (role, index) == (other, at),
            _ => self == other,
        }
    }

    /// The subject and the harm, by which the report counts.
    pub fn class(self) -> (&'static str, &'static str) {
        match self {
            Self::Service(role, _, harm) => (["operator", "ingest", "dispatcher"][role as usize], harm.name()),
            Self::Leader(_, harm) => ("NATS leader", harm.name()),
            Self::Quorum(_, harm) => ("NATS quorum", harm.name()),
            Self::PowerCut(_) => ("NATS leader", "power cut"),
            Self::Blackout => ("every NATS node", "power cut"),
            Self::Resend => ("history", "resend"),
            Self::CallerLeaves(action) => ("caller leaves", ["purge", "replay"][action as usize]),
            Self::FillQueue => ("queue", "fill"),
            Self::FillPool => ("pool", "fill"),
            Self::Resize(Resizer::Operator, harm) => ("operator in a resize", harm.name()),
            Self::Resize(Resizer::Ingest(_), harm) => ("ingest in a resize", harm.name()),
            Self::Resize(Resizer::Nats, harm) => ("NATS leader in a resize", harm.name()),
            Self::ApiLink(fault) => ("API server link", ["cut", "stall", "delay"][fault as usize]),
            Self::Replace => ("config", "replace"),
            Self::Edit(edit) => {
                let names =
                    ["hold", "suspend", "retune", "add a destination", "relabel", "recreate", "unsize", "crowd"];
                ("config", names[edit as usize])
            }
        }
    }
}

impl Harm {
    fn name(self) -> &'static str {
        ["kill", "freeze", "restart", "cut links", "stall links", "delay links"][self as usize]
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (subject, harm) = self.class();
        match self {
            Self::Service(_, index, _) => write!(out, "{subject}-{index}: {harm}"),
            Self::Leader(group, _) | Self::Quorum(group, _) | Self::PowerCut(group) => {
                write!(out, "{subject} of {group:?}: {harm}")
            }
            _ => write!(out, "{subject}: {harm}"),
        }
    }
}

/// Deals whole decks, so that every 43 faults have one of each kind.
pub fn draw(seed: u64, count: usize, gap: Duration, only: &[String]) -> anyhow::Result<Vec<Fault>> {
    let mut random = Rng::with_seed(seed);
    let wanted = |kind: &Kind| {
        let (subject, harm) = kind.class();
        let description = format!("{subject} {harm}").to_lowercase();
        only.is_empty() || only.iter().any(|word| description.contains(&word.to_lowercase()))
    };
    let mut kinds = Vec::new();
    while kinds.len() < count {
        kinds.extend(deck(&mut random).into_iter().filter(wanted));
        anyhow::ensure!(!kinds.is_empty(), "no fault is described by {only:?}");
    }
    // The lengths lie on both sides of the lease and of the time that NATS takes to call an election.
    let fault = |(kind, turn)| Fault { kind, due: gap * turn, lasts: Duration::from_millis(random.u64(300..6500)) };
    Ok(kinds.into_iter().take(count).zip(1..).map(fault).collect())
}

fn deck(random: &mut Rng) -> Vec<Kind> {
    let mut deck = vec![Kind::FillQueue, Kind::FillPool, Kind::Replace, Kind::Resend];
    deck.extend([Kind::CallerLeaves(Action::Purge), Kind::CallerLeaves(Action::Replay), Kind::Edit(Edit::Crowd)]);
    for resizer in [Resizer::Operator, Resizer::Ingest(random.usize(..INGESTS))] {
        deck.push(Kind::Resize(resizer, [Harm::Kill, Harm::Freeze, Harm::StallLinks][random.usize(..3)]));
    }
    deck.extend(
        [Edit::Hold, Edit::Suspend, Edit::Retune, Edit::AddDestination, Edit::Relabel, Edit::Recreate].map(Kind::Edit),
    );
    deck.extend([LinkFault::Cut, LinkFault::Stall, LinkFault::Delay].map(Kind::ApiLink));
    for (role, count) in [(Role::Operator, OPERATORS), (Role::Ingest, INGESTS), (Role::Dispatcher, DISPATCHERS)] {
        for harm in [Harm::Kill, Harm::Freeze, Harm::Restart, Harm::CutLinks, Harm::StallLinks, Harm::DelayLinks] {
            deck.push(Kind::Service(role, random.usize(..count), harm));
        }
    }
    random.shuffle(&mut deck);

    let mut groups = [Group::Cluster, Group::Leases, Group::HealthyQueue, Group::OrderedQueue];
    random.shuffle(&mut groups);
    let mut on_nats = [
        Kind::Leader(groups[0], Harm::Kill),
        Kind::Leader(groups[1], Harm::Freeze),
        Kind::Leader(groups[2], Harm::Restart),
        Kind::Resize(Resizer::Nats, if random.bool() { Harm::Kill } else { Harm::Freeze }),
        Kind::Quorum(groups[3], if random.bool() { Harm::Kill } else { Harm::Freeze }),
        Kind::PowerCut(groups[random.usize(..groups.len())]),
        Kind::Blackout,
    ];
    random.shuffle(&mut on_nats);
    // The faults of NATS wait for each other, so they are spaced evenly.
    for (turn, kind) in on_nats.into_iter().enumerate() {
        deck.insert(turn * 6 + 1, kind);
    }
    deck
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const GAP: Duration = Duration::from_secs(1);

    #[test]
    fn a_seed_always_gives_the_same_plan_and_another_seed_another() {
        assert_eq!(draw(7, 200, GAP, &[]).unwrap(), draw(7, 200, GAP, &[]).unwrap());
        assert_ne!(draw(7, 200, GAP, &[]).unwrap(), draw(8, 200, GAP, &[]).unwrap());
    }

    #[test]
    fn the_faults_of_one_deck_are_all_of_different_kinds() {
        let plan = draw(7, 43, GAP, &[]).unwrap();
        assert_eq!(plan.iter().map(|fault| fault.kind.class()).collect::<BTreeSet<_>>().len(), 43);
    }

    #[test]
    fn a_word_narrows_the_plan_and_an_unknown_word_is_refused() {
        let plan = draw(7, 9, GAP, &["Quorum".to_owned()]).unwrap();
        assert_eq!(plan.iter().filter(|fault| matches!(fault.kind, Kind::Quorum(..))).count(), 9);
        assert!(draw(7, 9, GAP, &["flood".to_owned()]).is_err());
    }
}
