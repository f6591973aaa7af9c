//! The steps between holding all messages and holding none. [`Hold`] says what each means.

use waystation_queue::Hold;

pub(crate) struct Situation {
    /// The settings ask for it, or there is no destination.
    pub wants_hold: bool,
    pub any_ordered: bool,
    /// Every pod has taken the current step.
    pub all_in_step: bool,
    /// Found so after `all_in_step` was.
    pub endpoint_is_empty: bool,
}

pub(crate) fn next(current: Hold, situation: &Situation) -> Hold {
    let Situation { wants_hold, any_ordered, all_in_step, endpoint_is_empty } = *situation;
    match current {
        Hold::On if wants_hold => Hold::On,
        _ if wants_hold && !any_ordered => Hold::On,
        Hold::Guarded if wants_hold && all_in_step => Hold::On,
        _ if wants_hold => Hold::Guarded,
        Hold::On => Hold::Guarded,
        Hold::Guarded if all_in_step && endpoint_is_empty => Hold::Closing,
        Hold::Closing if all_in_step && endpoint_is_empty => Hold::Off,
        Hold::Closing if all_in_step => Hold::Guarded,
        current => current,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods run the current step, or the one before unless all are in step. None may hold while another sends
    /// direct without looking.
    #[test]
    fn no_step_lets_an_ordered_message_overtake_a_held_one() {
        let may_hold = |hold| matches!(hold, Hold::On | Hold::Guarded);
        for current in [Hold::On, Hold::Guarded, Hold::Closing, Hold::Off] {
            for bits in 0..8 {
                let [wants_hold, all_in_step, endpoint_is_empty] = [1, 2, 4].map(|bit| bits & bit != 0);
                let next = next(current, &Situation { wants_hold, any_ordered: true, all_in_step, endpoint_is_empty });
                if next == Hold::Off && current != Hold::Off {
                    assert!(!may_hold(current) && all_in_step && endpoint_is_empty);
                }
                if next == Hold::On && current != Hold::On {
                    assert!(current == Hold::Guarded && all_in_step);
                }
            }
        }
    }
}
