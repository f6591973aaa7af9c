//! What evaluating expressions may cost.
//!
//! There are two kinds of limit, and both count steps, not time:
//!
//! - The *budget* is for one expression on one message. An expression that exceeds it fails. It fails on every pod
//!   and on every try, whatever the load and whatever other expressions there are.
//!   All the expressions of one request [template](crate::template) share one budget.
//! - An [`Allowance`] is for all the expressions on one message. It lets a caller stop routing that turns out to be
//!   costly, and redo it elsewhere. It never changes a verdict.
//!
//! A step is one operator, variable or literal. An operation on a long string or a large list takes more steps, in
//! proportion to its work.

use std::cell::Cell;

use crate::failure::Stop;

/// The steps that one expression may take.
pub const MAX_STEPS: u64 = 50_000_000;

/// The bytes that the values computed by one expression may take at any moment.
pub const MAX_MEMORY: usize = 64 << 20;

/// The steps that the expression of a field source may take. Ingest waits for every key, so it is small.
pub const MAX_SOURCE_STEPS: u64 = 1_000;

/// Allocating and filling this many bytes counts as one step.
const BYTES_BUILT_PER_STEP: usize = 32;

/// Reading this many bytes of a body for a second time counts as one step.
const BYTES_REREAD_PER_STEP: usize = 8;

/// How often evaluation asks whether it has been cancelled.
const STEPS_BETWEEN_CHECKS: u64 = 1 << 16;

/// How much work the caller lets routing do for one message.
pub struct Allowance<'a> {
    steps_left: Cell<u64>,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl<'a> Allowance<'a> {
    /// Allows `steps`, and up to one more for each byte of the body that expressions read. Work in proportion to the
    /// body is ordinary, since parsing it has cost about as much.
    pub fn steps(steps: u64) -> Self {
        Self { steps_left: Cell::new(steps), is_cancelled: &|| false }
    }

    /// Allows every expression its whole budget, until `is_cancelled` returns true.
    pub fn until(is_cancelled: &'a dyn Fn() -> bool) -> Self {
        Self { steps_left: Cell::new(u64::MAX), is_cancelled }
    }

    /// The same steps, which also end when `is_cancelled` returns true.
    pub fn or_until(self, is_cancelled: &'a dyn Fn() -> bool) -> Self {
        Self { is_cancelled, ..self }
    }

    /// Runs `work` on `steps` in place of this allowance's own, and leaves in `steps` what it has not used.
    pub(crate) fn charge_to<T>(&self, steps: &mut u64, work: impl FnOnce() -> T) -> T {
        let own = self.steps_left.replace(*steps);
        let result = work();
        *steps = self.steps_left.replace(own);
        result
    }

    /// Adds the steps that come with reading this many bytes of a body.
    pub(crate) fn grant_for_body(&self, bytes: usize) {
        self.steps_left.set(self.steps_left.get().saturating_add(bytes as u64));
    }

    /// Takes the steps for reading this many bytes of a body again, which belong to no expression's budget.
    pub(crate) fn take_for_rereading(&self, bytes: usize) -> Result<(), Stop> {
        let steps = (bytes / BYTES_REREAD_PER_STEP) as u64;
        self.check(steps)?;
        self.steps_left.set(self.steps_left.get() - steps);
        Ok(())
    }

    fn check(&self, steps: u64) -> Result<(), Stop> {
        if steps > self.steps_left.get() || (self.is_cancelled)() { Err(Stop::Interrupted) } else { Ok(()) }
    }
}

/// Counts what one evaluation of one expression or template has used. Dropping it takes the steps from the allowance.
pub(crate) struct Meter<'a> {
    allowance: &'a Allowance<'a>,
    steps: Cell<u64>,
    /// No limit needs to be looked at until `steps` passes this.
    next_check: Cell<u64>,
    memory: Cell<usize>,
}

impl<'a> Meter<'a> {
    pub(crate) fn new(allowance: &'a Allowance<'a>) -> Self {
        Self { allowance, steps: Cell::new(0), next_check: Cell::new(0), memory: Cell::new(0) }
    }

    /// Counts steps. Work that can grow faster than its input must be counted before it is done.
    pub(crate) fn spend(&self, steps: usize) -> Result<(), Stop> {
        let total = self.steps.get().saturating_add(steps as u64);
        if total > self.next_check.get() {
            if total > MAX_STEPS {
                let millions = MAX_STEPS / 1_000_000;
                return Err(Stop::over_budget(format!("it needs more than its budget of {millions} million steps")));
            }
            self.allowance.check(total)?;
            self.next_check.set((total + STEPS_BETWEEN_CHECKS).min(MAX_STEPS).min(self.allowance.steps_left.get()));
        }
        self.steps.set(total);
        Ok(())
    }

    /// Counts memory that is about to be allocated, and the steps to fill it.
    pub(crate) fn allocate(&self, bytes: usize) -> Result<(), Stop> {
        self.reserve(bytes)?;
        self.spend(bytes / BYTES_BUILT_PER_STEP)
    }

    /// Counts memory alone.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<(), Stop> {
        let total = self.memory.get().saturating_add(bytes);
        if total > MAX_MEMORY {
            let mebibytes = MAX_MEMORY >> 20;
            return Err(Stop::over_budget(format!("it needs more than its budget of {mebibytes} MiB of memory")));
        }
        self.memory.set(total);
        Ok(())
    }

    /// The memory in use, for a later call of [`Meter::release_to`].
    pub(crate) fn memory(&self) -> usize {
        self.memory.get()
    }

    /// Forgets what was allocated since [`Meter::memory`] returned `earlier`.
    pub(crate) fn release_to(&self, earlier: usize) {
        self.memory.set(earlier);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        let left = &self.allowance.steps_left;
        left.set(left.get().saturating_sub(self.steps.get()));
    }
}
