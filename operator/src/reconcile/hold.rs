//! The steps between holding all messages and holding none. [`Hold`] says what a pod does in each.
//!
//! A hold ends by way of `On`, `Guarded`, `Closing` and `Off`, and begins by way of `Off`, `Guarded` and `On`. Pods
//! learn of a step at different moments, so two neighbouring steps are in force at once. The steps are chosen so that
//! no pod ever holds an ordered message while another stores one directly without looking at the endpoint queue.

use waystation_cluster::Hold;

/// What the next step depends on.
#[derive(Clone, Copy)]
pub(super) struct Situation {
    /// The settings ask for a hold, or there is no destination.
    pub wants_hold: bool,
    /// Some destination is ordered. Without one, a hold may begin in a single step.
    pub any_ordered: bool,
    /// Every pod has taken the current step.
    pub all_in_step: bool,
    /// The endpoint queue was found empty, after `all_in_step` was found true.
    pub endpoint_is_empty: bool,
}

pub(super) fn next(current: Hold, situation: Situation) -> Hold {
    let Situation { wants_hold, any_ordered, all_in_step, endpoint_is_empty } = situation;
    if wants_hold {
        let is_safe = current == Hold::On || !any_ordered || (current == Hold::Guarded && all_in_step);
        return if is_safe { Hold::On } else { Hold::Guarded };
    }
    match current {
        Hold::On => Hold::Guarded,
        Hold::Guarded if all_in_step && endpoint_is_empty => Hold::Closing,
        Hold::Closing if all_in_step && endpoint_is_empty => Hold::Off,
        // A pod held one more message just before it took the step.
        Hold::Closing if all_in_step => Hold::Guarded,
        current => current,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RELEASING: Situation =
        Situation { wants_hold: false, any_ordered: true, all_in_step: true, endpoint_is_empty: true };

    /// The steps that are taken from `start` while the situation stays the same.
    fn path(start: Hold, situation: Situation) -> Vec<Hold> {
        let step = |&current: &Hold| Some(next(current, situation)).filter(|&next| next != current);
        std::iter::successors(Some(start), step).skip(1).take(5).collect()
    }

    #[test]
    fn a_hold_ends_and_begins_one_step_at_a_time() {
        assert_eq!(path(Hold::On, RELEASING), [Hold::Guarded, Hold::Closing, Hold::Off]);
        let holding = Situation { wants_hold: true, ..RELEASING };
        assert_eq!(path(Hold::Off, holding), [Hold::Guarded, Hold::On]);
        assert_eq!(path(Hold::Closing, holding), [Hold::Guarded, Hold::On]);
        assert_eq!(path(Hold::Off, Situation { any_ordered: false, ..holding }), [Hold::On]);
    }

    #[test]
    fn no_step_is_taken_before_every_pod_has_taken_the_last() {
        let lagging = Situation { all_in_step: false, ..RELEASING };
        assert_eq!(path(Hold::On, lagging), [Hold::Guarded]);
        assert_eq!(path(Hold::Closing, lagging), []);
        assert_eq!(path(Hold::Off, Situation { wants_hold: true, ..lagging }), [Hold::Guarded]);
    }

    #[test]
    fn a_hold_does_not_end_while_a_message_is_held() {
        let not_empty = Situation { endpoint_is_empty: false, ..RELEASING };
        assert_eq!(path(Hold::On, not_empty), [Hold::Guarded]);
        assert_eq!(path(Hold::Closing, not_empty), [Hold::Guarded]);
    }
}
