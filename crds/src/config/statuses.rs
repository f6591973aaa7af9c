//! What the status of an answer means for one destination.

use super::values::count;
use crate::Invalid;
use crate::invalid::{compile_each, require};
use crate::resource::{DestinationSpec, OnGiveup};

const DEFAULT_OFFLINE: [u16; 8] = [404, 408, 429, 501, 502, 503, 504, 505];
/// HTTP gives no meaning to the 2xx from here on. Loki answers 260 when it has kept nothing.
const FIRST_UNASSIGNED_SUCCESS: u32 = 227;
const MAX_ENTRIES: usize = 300;

/// What an answer says about the message and the destination.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// The message is delivered.
    Success,
    /// The destination cannot take messages now, and the message is not at fault.
    Offline,
    /// The message is rejected, and may be taken later.
    Error,
    /// The message is rejected, and no retry can succeed.
    Final,
}

/// A destination's `successStatuses`, `finalStatuses`, `offlineStatuses` and `disableStatuses`.
#[derive(Clone, Debug)]
pub struct Statuses {
    successes: Vec<u16>,
    finals: Vec<u16>,
    offline: Vec<u16>,
    disabling: Vec<u16>,
}

impl Statuses {
    pub(super) fn compile(spec: &DestinationSpec) -> Result<Self, Invalid> {
        let successes = list("successStatuses", spec.success_statuses.as_deref(), 200)?;
        let finals = list("finalStatuses", spec.final_statuses.as_deref(), 300)?;
        let offline = list("offlineStatuses", spec.offline_statuses.as_deref(), FIRST_UNASSIGNED_SUCCESS)?;
        require_apart("successStatuses", &successes, "offlineStatuses", &offline)?;
        require_apart("finalStatuses", &finals, "offlineStatuses", &offline)?;
        require_apart("finalStatuses", &finals, "successStatuses", &successes)?;
        let disabling = list("disableStatuses", spec.disable_statuses.as_deref(), 300)?;
        require_apart("disableStatuses", &disabling, "successStatuses", &successes)?;
        require_apart("disableStatuses", &disabling, "finalStatuses", &finals)?;
        let blocks = spec.ordering.as_ref().is_some_and(|ordering| ordering.on_giveup != Some(OnGiveup::Continue));
        let cause = "needs ordering.onGiveup: Continue, since under Block no message is ever given up";
        require(finals.is_empty() || !blocks, "finalStatuses", cause)?;
        require(spec.max_age.is_none() || !blocks, "maxAge", cause)?;
        let offline = if spec.offline_statuses.is_some() { offline } else { DEFAULT_OFFLINE.into() };
        Ok(Self { successes, finals, offline, disabling })
    }

    /// Whether an answer with this status disables the destination. Its message is not at fault.
    pub fn disables(&self, status: u16) -> bool {
        self.disabling.contains(&status)
    }

    pub(super) fn may_disable(&self) -> bool {
        !self.disabling.is_empty()
    }

    /// What an answer with this status means. A status that the user has listed wins over the default offline ones.
    pub fn meaning(&self, status: u16) -> Meaning {
        if ((200..300).contains(&status) && !self.offline.contains(&status)) || self.successes.contains(&status) {
            Meaning::Success
        } else if self.finals.contains(&status) {
            Meaning::Final
        } else if self.offline.contains(&status) || self.disables(status) {
            Meaning::Offline
        } else {
            Meaning::Error
        }
    }
}

fn list(field: &str, given: Option<&[i32]>, lowest: u32) -> Result<Vec<u16>, Invalid> {
    let status = |&status: &i32| Ok(count("", Some(status), 0, lowest..=599)? as u16);
    compile_each(field, given.unwrap_or_default(), MAX_ENTRIES, status)
}

fn require_apart(field: &str, statuses: &[u16], other_field: &str, others: &[u16]) -> Result<(), Invalid> {
    for (position, status) in statuses.iter().enumerate() {
        let cause = format_args!("{status} is also in {other_field}");
        require(!others.contains(status), format_args!("{field}[{position}]"), cause)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile(yaml: &str) -> Result<Statuses, String> {
        Statuses::compile(&serde_yaml::from_str(yaml).unwrap()).map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn a_listed_status_wins_over_the_defaults_and_changes_no_other() {
        let statuses = compile("{successStatuses: [200, 404], finalStatuses: [400, 501]}").unwrap();
        assert_eq!([204, 404].map(|status| statuses.meaning(status)), [Meaning::Success; 2]);
        assert_eq!([400, 501].map(|status| statuses.meaning(status)), [Meaning::Final; 2]);
        assert_eq!([503, 500].map(|status| statuses.meaning(status)), [Meaning::Offline, Meaning::Error]);
    }

    #[test]
    fn a_status_has_one_meaning() {
        for (yaml, error) in [
            ("{successStatuses: [409], finalStatuses: [400, 409]}", "finalStatuses[1]: 409 is also in successStatuses"),
            ("{successStatuses: [503], offlineStatuses: [503]}", "successStatuses[0]: 503 is also in offlineStatuses"),
            ("{finalStatuses: [503], offlineStatuses: [503]}", "finalStatuses[0]: 503 is also in offlineStatuses"),
            ("{finalStatuses: [200]}", "finalStatuses[0]: is 200, and must be from 300 to 599"),
        ] {
            assert_eq!(compile(yaml).unwrap_err(), error);
        }
    }
}
