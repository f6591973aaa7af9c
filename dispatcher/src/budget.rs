//! A pod's memory for bodies. Half is split evenly between the workers, and half is lent to whoever needs more.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The memory that a pod's workers share.
pub(crate) struct Budget {
    /// Half of the pod's bytes. It is the sum of all shares, and also the most that is lent.
    half: usize,
    /// The sum of all loans.
    lent: AtomicUsize,
    /// How many accounts are open.
    accounts: AtomicUsize,
}

/// One worker's use of the budget.
pub(crate) struct Account {
    budget: Arc<Budget>,
    /// What the worker holds beyond its share.
    loan: usize,
}

impl Budget {
    /// A budget of this many bytes.
    pub(crate) fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { half: bytes / 2, lent: AtomicUsize::new(0), accounts: AtomicUsize::new(0) })
    }

    /// Opens an account, which makes every share smaller until it is dropped.
    pub(crate) fn open(self: &Arc<Self>) -> Account {
        self.accounts.fetch_add(1, Relaxed);
        Account { budget: self.clone(), loan: 0 }
    }
}

impl Account {
    /// The bytes that this worker is sure of.
    pub(crate) fn share(&self) -> usize {
        self.budget.half / self.budget.accounts.load(Relaxed)
    }

    /// Asks to go from `held` bytes to `held + more`, and returns whether that is granted.
    ///
    /// A worker that holds something may not take the last half of the loans. A worker that holds nothing is granted
    /// any size when nothing is lent. So every worker makes progress.
    pub(crate) fn ask(&mut self, held: usize, more: usize) -> bool {
        let loan = (held + more).saturating_sub(self.share());
        let lent_to_others = self.budget.lent.load(Relaxed) - self.loan;
        let granted = match held {
            _ if loan == 0 => true,
            0 => lent_to_others == 0 || lent_to_others + loan <= self.budget.half,
            _ => lent_to_others + loan <= self.budget.half / 2,
        };
        if granted {
            self.hold(held + more);
        }
        granted
    }

    /// Records what is held, which gives back any loan that is no longer needed.
    pub(crate) fn hold(&mut self, bytes: usize) {
        let loan = bytes.saturating_sub(self.share());
        if loan != self.loan {
            self.budget.lent.fetch_add(loan, Relaxed);
            self.budget.lent.fetch_sub(self.loan, Relaxed);
            self.loan = loan;
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.hold(0);
        self.budget.accounts.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_worker_leaves_another_its_share_and_a_loan() {
        let budget = Budget::new(400);
        let mut greedy = budget.open();
        let mut other = budget.open();
        let taken = (0..).take_while(|&held| greedy.ask(held, 1)).count();
        assert_eq!(taken, 200);
        assert!(other.ask(0, 200));
        assert!(!other.ask(200, 1));
        drop((greedy, other));
        assert_eq!(budget.lent.load(Relaxed), 0);
    }
}
