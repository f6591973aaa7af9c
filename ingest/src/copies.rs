//! The limit on the copies that a pod is storing at one time, and how senders share it.
//!
//! Each sender's narrow messages are one *class*, and its wide ones are another. A class may hold only as much as it
//! leaves free. So busy classes end up with equal parts, and there is room left for one that has been quiet.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::metrics;

/// A message with more copies than this is wide.
const MAX_NARROW_COPIES: usize = 8;

/// The copies that are being stored.
pub(crate) struct CopiesInFlight {
    limit: usize,
    held: Mutex<Held>,
}

#[derive(Default)]
struct Held {
    total: usize,
    /// What each sender's narrow and wide messages hold. A sender that holds nothing has no entry.
    by_sender: HashMap<String, [usize; 2]>,
}

/// One message's part of the limit, given back when it is dropped.
pub(crate) struct Admission<'a> {
    in_flight: &'a CopiesInFlight,
    sender: &'a str,
    copies: usize,
}

impl CopiesInFlight {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, held: Mutex::default() }
    }

    /// Admits a message with this many copies, if its class has room for it.
    pub(crate) fn admit<'a>(&'a self, sender: &'a str, copies: usize) -> Option<Admission<'a>> {
        let weight = self.weight(copies);
        // The last quarter is for narrow messages, however many senders post wide ones.
        let limit = if is_wide(copies) { self.limit - self.limit / 4 } else { self.limit };
        let mut held = self.held.lock();
        let left_free = limit.checked_sub(held.total + weight)?;
        let class = usize::from(is_wide(copies));
        match held.by_sender.get_mut(sender) {
            Some(classes) if classes[class] > 0 && classes[class] + weight > left_free => return None,
            Some(classes) => classes[class] += weight,
            None => held.by_sender.entry(sender.into()).or_default()[class] = weight,
        }
        held.total += weight;
        metrics::COPIES_IN_FLIGHT.add(copies as i64);
        Some(Admission { in_flight: self, sender, copies })
    }

    /// A message counts as at most a quarter of the limit. So one of any width can get in, and shuts out no other.
    fn weight(&self, copies: usize) -> usize {
        copies.min(self.limit / 4)
    }
}

fn is_wide(copies: usize) -> bool {
    copies > MAX_NARROW_COPIES
}

impl Drop for Admission<'_> {
    fn drop(&mut self) {
        let weight = self.in_flight.weight(self.copies);
        let mut held = self.in_flight.held.lock();
        held.total -= weight;
        if let Some(classes) = held.by_sender.get_mut(self.sender) {
            classes[usize::from(is_wide(self.copies))] -= weight;
            if *classes == [0, 0] {
                held.by_sender.remove(self.sender);
            }
        }
        metrics::COPIES_IN_FLIGHT.sub(self.copies as i64);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::Options;

    /// Admits such messages until one is refused.
    fn fill<'a>(in_flight: &'a CopiesInFlight, sender: &'a str, copies: usize) -> Vec<Admission<'a>> {
        std::iter::from_fn(|| in_flight.admit(sender, copies)).collect()
    }

    #[test]
    fn the_default_has_room_for_three_copies_on_every_connection() {
        let in_flight = CopiesInFlight::new(Options::DEFAULT_MAX_COPIES as usize);
        assert!(fill(&in_flight, "", 3).len() >= 4096);
    }

    #[test]
    fn a_wide_sender_leaves_room_for_its_own_narrow_messages_and_for_other_senders() {
        for width in [9, 100, 1000, 50_000] {
            let in_flight = CopiesInFlight::new(4000);
            let wide = fill(&in_flight, "wide", width);
            assert!(!wide.is_empty());
            assert!(fill(&in_flight, "wide", 1).len() >= 1000);
            assert!(in_flight.admit("other", width).is_some());
        }
    }

    #[test]
    fn many_wide_senders_leave_room_for_narrow_messages() {
        let in_flight = CopiesInFlight::new(4000);
        let names = Vec::from_iter((0..100).map(|number| number.to_string()));
        let _wide = Vec::from_iter(names.iter().map(|name| fill(&in_flight, name, 100)));
        assert_eq!(fill(&in_flight, "narrow", 1).len(), 500);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_limit_holds_and_all_is_given_back(
            steps in prop::collection::vec((0..4_usize, 0..40_usize, any::<bool>()), 0..200),
        ) {
            let in_flight = CopiesInFlight::new(160);
            let mut admitted = Vec::new();
            for (sender, copies, one_ends) in steps {
                admitted.extend(in_flight.admit(["", "a", "b", "c"][sender], copies));
                prop_assert!(admitted.iter().map(|admission| admission.copies).sum::<usize>() <= 160);
                if one_ends && !admitted.is_empty() {
                    admitted.swap_remove(copies % admitted.len());
                }
            }
            drop(admitted);
            let held = in_flight.held.lock();
            prop_assert_eq!((held.total, held.by_sender.len()), (0, 0));
        }
    }
}
