//! Telling the operator of refused requests, so that status shows any refusal that lasts.

use std::sync::OnceLock;

use waystation_cluster::trouble::{Kind, Troubles};

use crate::answer::Refused;

/// A connection can be refused where nothing of the pod is at hand, so this is global, like the metrics.
static TROUBLES: OnceLock<Troubles> = OnceLock::new();

/// Sends the process's refusals to these troubles from now on.
pub(crate) fn report_to(troubles: &Troubles) {
    TROUBLES.get_or_init(|| troubles.clone());
}

/// Notes a refusal, unless its cause is a trouble of another kind, which says more about it.
pub(crate) fn note(refused: &Refused) {
    let is_reported = matches!(
        refused,
        Refused::UnknownSender { .. } | Refused::Full(_) | Refused::TooManyCopies | Refused::Closed(_)
    );
    if let Some(troubles) = TROUBLES.get().filter(|_| !is_reported) {
        let (status, result) = refused.status_and_result();
        troubles.note(Kind::Refused, &format!("{} ({result})", status.as_u16()), &refused.to_string());
    }
}
