//! The few things that the console remembers between requests.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::access::random_secret;

/// How many things of one kind are remembered.
const MAX_REMEMBERED: usize = 32;

/// The latest things of one kind, each under an id that cannot be guessed and never comes again.
pub(crate) struct Recent<T>(Mutex<VecDeque<(String, T)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone> Recent<T> {
    /// Remembers a thing and returns its id. The oldest thing makes room for it.
    pub(crate) fn add(&self, thing: T) -> String {
        self.add_sparing(thing, |_| false).unwrap_or_default()
    }

    /// Like [`Self::add`], but never forgets a thing that is in use. It fails if all are.
    pub(crate) fn add_sparing(&self, thing: T, is_in_use: impl Fn(&T) -> bool) -> Option<String> {
        let mut things = self.0.lock();
        if things.len() >= MAX_REMEMBERED {
            let oldest = things.iter().position(|(_, other)| !is_in_use(other))?;
            things.remove(oldest);
        }
        let id = random_secret();
        things.push_back((id.clone(), thing));
        Some(id)
    }

    /// Every thing with its id, the latest first.
    pub(crate) fn all(&self) -> Vec<(String, T)> {
        self.0.lock().iter().rev().cloned().collect()
    }

    pub(crate) fn get(&self, id: &str) -> Option<T> {
        self.0.lock().iter().find(|(other, _)| other == id).map(|(_, thing)| thing.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_thing_that_is_not_in_use_makes_room() {
        let recent = Recent::default();
        let ids: Vec<_> = (0..MAX_REMEMBERED).map(|number| recent.add(number)).collect();
        assert_eq!(recent.add_sparing(99, |_| true), None);
        let last = recent.add_sparing(99, |number| *number == 0).unwrap();
        assert_eq!([&ids[0], &ids[1], &last].map(|id| recent.get(id)), [Some(0), None, Some(99)]);
    }
}
