//! Spreading jobs evenly over pods. Every pod works out the same answer, and as few jobs move as can.

use std::cmp::Reverse;

/// A pod, and how many more jobs it may get.
struct Quota<'a> {
    pod: &'a str,
    room: usize,
}

/// The pod that should own each job, given the jobs' `owners` now. `pods` are those that want work, in a fixed order.
pub(super) fn spread<'a>(pods: &[&'a str], owners: &[Option<&str>]) -> Vec<Option<&'a str>> {
    // The jobs that are left over from an even split go to the pods that own the most already.
    let mut ranked = pods.to_vec();
    ranked.sort_by_cached_key(|pod| Reverse(owners.iter().filter(|owner| **owner == Some(pod)).count()));
    let mut quotas = Vec::new();
    for (rank, pod) in ranked.into_iter().enumerate() {
        let gets_one_more = rank < owners.len() % pods.len();
        quotas.push(Quota { pod, room: owners.len() / pods.len() + usize::from(gets_one_more) });
    }

    // Each job stays with its owner if that has room. The others then go to any pod that has.
    let mut wanted = Vec::new();
    for owner in owners {
        wanted.push(take_place(&mut quotas, |pod| Some(pod) == *owner));
    }
    for pod in wanted.iter_mut().filter(|pod| pod.is_none()) {
        *pod = take_place(&mut quotas, |_| true);
    }
    wanted
}

/// Uses up one place of the first suitable pod that has room.
fn take_place<'a>(quotas: &mut [Quota<'a>], suits: impl Fn(&str) -> bool) -> Option<&'a str> {
    let quota = quotas.iter_mut().find(|quota| quota.room > 0 && suits(quota.pod))?;
    quota.room -= 1;
    Some(quota.pod)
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
