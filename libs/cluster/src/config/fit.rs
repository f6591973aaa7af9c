//! Keeping the number of one message's copies within a limit.

use std::collections::HashMap;

use waystation_crds::resource::WhenFull;
use waystation_telemetry::metrics::Dropped;

use super::routed::Routed;
use super::target::Destined;

impl Routed {
    /// Drops copies until at most `most` are left, but only those that a full queue would drop too. If that is not
    /// enough, it drops none and returns false.
    pub fn fit(&mut self, most: usize) -> bool {
        if self.copies.len() <= most {
            return true;
        }
        let namespaces: Vec<_> = self.copies.iter().map(namespace_if_droppable).collect();
        let Some(kept) = choose(&namespaces, most) else { return false };
        for (copy, is_kept) in std::mem::take(&mut self.copies).into_iter().zip(kept) {
            if is_kept {
                self.copies.push(copy);
            } else {
                self.missed.add(copy.target.config.id.as_str().into(), Dropped::NotStored);
            }
        }
        true
    }
}

fn namespace_if_droppable(copy: &Destined) -> Option<&str> {
    let config = &copy.target.config;
    let may_be_dropped = !config.durable || config.storage.when_full == WhenFull::Drop;
    may_be_dropped.then_some(copy.target.entry.namespace.as_str())
}

/// Whether each copy is kept, given the namespace of each that may be dropped. The namespaces take turns, so the one
/// with the most copies is the first to lose any.
fn choose(namespaces: &[Option<&str>], most: usize) -> Option<Vec<bool>> {
    let mut counts = HashMap::new();
    let mut turn_and_place = Vec::new();
    for (place, namespace) in namespaces.iter().enumerate() {
        let Some(namespace) = namespace else { continue };
        let count: &mut usize = counts.entry(namespace).or_default();
        *count += 1;
        turn_and_place.push((*count, place));
    }
    let room = most.checked_sub(namespaces.len() - turn_and_place.len())?;
    turn_and_place.sort_unstable();
    let mut kept = vec![true; namespaces.len()];
    for (_, place) in turn_and_place.into_iter().skip(room) {
        kept[place] = false;
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_with_many_copies_loses_its_own_and_refuses_nobody() {
        let copies = [Some("greedy"), Some("greedy"), Some("greedy"), None, Some("modest"), None];
        assert_eq!(choose(&copies, 4).unwrap(), [true, false, false, true, true, true]);
        assert_eq!(choose(&copies, 2).unwrap(), [false, false, false, true, false, true]);
        assert_eq!(choose(&copies, 1), None);
    }
}
