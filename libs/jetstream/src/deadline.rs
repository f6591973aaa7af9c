//! A time after which a handle to NATS makes no more requests.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// The end of a right to write, by this process's own clock. All clones share it.
#[derive(Clone)]
pub struct Deadline(Arc<Mutex<Instant>>);

impl Deadline {
    /// A deadline at `end`.
    pub fn new(end: Instant) -> Self {
        Self(Arc::new(Mutex::new(end)))
    }

    /// Moves the deadline to `end`. One that has passed stays passed.
    pub fn extend(&self, end: Instant) {
        let mut current = self.0.lock();
        if Instant::now() < *current {
            *current = end;
        }
    }

    /// Whether the right has ended.
    pub fn has_passed(&self) -> bool {
        Instant::now() >= *self.0.lock()
    }

    /// Returns once the right has ended.
    pub async fn passed(&self) {
        while !self.has_passed() {
            let end = *self.0.lock();
            tokio::time::sleep_until(end).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_deadline_that_has_passed_cannot_be_extended() {
        let deadline = Deadline::new(Instant::now());
        deadline.extend(Instant::now() + Duration::from_hours(1));
        assert!(deadline.has_passed());
    }
}
