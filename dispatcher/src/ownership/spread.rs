//! Spreading queues evenly over pods. Every pod works out the same answer, and moves as few as it can.

use std::cmp::Reverse;

/// The pod that should own each item, given its `owners` now. `pods` are those that want work, in a fixed order.
pub(crate) fn spread<'a>(pods: &[&'a str], owners: &[Option<&str>]) -> Vec<Option<&'a str>> {
    let mut ranked = pods.to_vec();
    ranked.sort_by_cached_key(|pod| Reverse(owners.iter().filter(|owner| **owner == Some(pod)).count()));
    let quota = |rank: usize| owners.len() / pods.len() + usize::from(rank < owners.len() % pods.len());
    let mut room: Vec<usize> = (0..pods.len()).map(quota).collect();
    let mut take = |is_wanted: &dyn Fn(&str) -> bool| {
        let rank = (0..ranked.len()).find(|&rank| room[rank] > 0 && is_wanted(ranked[rank]))?;
        room[rank] -= 1;
        Some(ranked[rank])
    };
    let kept: Vec<_> = owners.iter().map(|owner| take(&|pod| *owner == Some(pod))).collect();
    kept.into_iter().map(|pod| pod.or_else(|| take(&|_| true))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_start_ends_even_and_then_stays_put() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let pods = &["a", "b", "c", "d"][..random.usize(1..=4)];
            let choices = [None, Some("a"), Some("b"), Some("c"), Some("gone")];
            let owners: Vec<_> = (0..random.usize(0..20)).map(|_| choices[random.usize(..5)]).collect();
            let wanted = spread(pods, &owners);
            let count = |list: &[Option<&str>], pod| list.iter().filter(|owner| **owner == Some(pod)).count();
            for &pod in pods {
                assert!(count(&wanted, pod).abs_diff(owners.len() / pods.len()) <= 1);
                let kept = owners.iter().zip(&wanted).filter(|(a, b)| **a == Some(pod) && a == b).count();
                assert_eq!(kept, count(&owners, pod).min(count(&wanted, pod)));
            }
            assert!(wanted.iter().all(Option::is_some));
            assert_eq!(spread(pods, &wanted), wanted);
        }
        assert_eq!(spread(&[], &[Some("a")]), [None]);
    }
}
