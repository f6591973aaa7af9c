//! A pod's limit on its connections to receivers. A *slot* is the right to one connection, busy or idle.
//!
//! Half of the slots are split evenly between the workers. Nobody else can take those, so receivers that hang cannot
//! starve a healthy one. The rest are lent: freely until half of them are out, and then in even parts.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::metrics;

/// The slots that a pod's workers share.
pub(crate) struct Slots {
    limit: usize,
    totals: Mutex<Totals>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    accounts: usize,
    held: usize,
    /// The part of `held` that is beyond the workers' shares.
    lent: usize,
    /// The accounts that have a loan.
    borrowers: usize,
}

/// One worker's use of the slots.
pub(crate) struct SlotAccount {
    slots: Arc<Slots>,
    held: usize,
    loan: usize,
}

/// How the pod's slots stand at one moment.
struct Supply {
    /// What each worker is sure of.
    share: usize,
    /// The slots that are in no share.
    lendable: usize,
    /// The slots that can still be lent.
    unlent: usize,
    /// The slots that nobody holds.
    free: usize,
    /// A loan that leaves as much for each other borrower, and for one more.
    even_loan: usize,
}

impl Supply {
    /// The last slots are lent one to each worker, so that all who want more come to count as borrowers.
    fn reserve(&self) -> usize {
        self.lendable / 8
    }
}

impl Slots {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        metrics::CONNECTIONS.add(0);
        Arc::new(Self { limit, totals: Mutex::default() })
    }

    /// Opens an account, which makes every share smaller until it is dropped.
    pub(crate) fn open(self: &Arc<Self>) -> SlotAccount {
        self.totals.lock().accounts += 1;
        SlotAccount { slots: self.clone(), held: 0, loan: 0 }
    }
}

impl SlotAccount {
    fn supply(&self) -> Supply {
        let limit = self.slots.limit;
        let Totals { accounts, held, lent, borrowers } = *self.slots.totals.lock();
        let share = limit / 2 / accounts;
        let lendable = limit - share * accounts;
        let other_borrowers = borrowers - usize::from(self.loan > 0);
        let even_loan = lendable / (other_borrowers + 2);
        Supply { share, lendable, unlent: lendable.saturating_sub(lent), free: limit.saturating_sub(held), even_loan }
    }

    /// How many more slots this worker may take.
    pub(crate) fn room(&self) -> usize {
        let supply = self.supply();
        let left_of_share = supply.share.saturating_sub(self.held);
        let lent_freely = supply.unlent.saturating_sub(supply.lendable / 2);
        let lent_evenly =
            supply.even_loan.saturating_sub(self.loan).min(supply.unlent.saturating_sub(supply.reserve()));
        let from_reserve = usize::from(self.loan == 0).min(supply.unlent);
        let may_borrow = lent_freely.max(lent_evenly).max(from_reserve);
        (left_of_share + may_borrow).min(supply.free)
    }

    /// Records what is held, which gives back any loan that is no longer needed.
    pub(crate) fn hold(&mut self, held: usize) {
        let loan = held.saturating_sub(self.supply().share);
        if (held, loan) == (self.held, self.loan) {
            return;
        }
        let mut totals = self.slots.totals.lock();
        totals.held = totals.held - self.held + held;
        totals.lent = totals.lent - self.loan + loan;
        totals.borrowers = totals.borrowers - usize::from(self.loan > 0) + usize::from(loan > 0);
        metrics::CONNECTIONS.add(held as i64 - self.held as i64);
        self.held = held;
        self.loan = loan;
    }

    /// Whether the pod may come to want some of this worker's slots back. New workers can make any share smaller.
    pub(crate) fn may_be_recalled(&self) -> bool {
        self.loan > 0 || self.held > 1
    }

    /// Whether this worker should give back the slots that it does not use, since half of the loans are out.
    pub(crate) fn should_return_idle(&self) -> bool {
        let supply = self.supply();
        self.loan > 0 && supply.unlent <= supply.lendable / 2
    }

    /// Whether the loans are running out, and this one is far above the others. The margins keep slots from going back
    /// and forth.
    pub(crate) fn has_unfair_loan(&self) -> bool {
        let supply = self.supply();
        supply.unlent <= supply.reserve() && self.loan > supply.even_loan * 3 / 2 + 1
    }
}

impl Drop for SlotAccount {
    fn drop(&mut self) {
        self.hold(0);
        self.slots.totals.lock().accounts -= 1;
    }
}
