//! `status`.

use std::io::{IsTerminal, Write, stdout};
use std::time::Duration;

use waystation_crds::resource::LastFailure;
use waystation_crds::text::printable;
use waystation_crds::{DestinationId, size};
use waystation_operator::admin::api::{DestinationStatus, HubStatus, Problem};
use waystation_queue::ENDPOINT;

use super::Common;
use super::client::{Admin, refusal};
use super::output::{Format, age, brief, fields, or_dash, relative, table};
use crate::exit::{Code, Failure};

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[2J\x1b[H";

pub(super) async fn status(id: Option<&str>, watch: bool, common: &Common) -> anyhow::Result<()> {
    let mut admin = None;
    loop {
        let status = fetch(&mut admin, id, common).await;
        if watch && stdout().is_terminal() && common.output == Format::Text {
            write!(stdout(), "{CLEAR_SCREEN}")?;
        }
        match status {
            Ok(status) => {
                common.output.print(&status, |status| describe(status, id.is_some()))?;
                if !watch {
                    let degraded = || Code::Partial.because("the hub has problems, which are listed above");
                    return status.problems.is_empty().then_some(()).ok_or_else(degraded);
                }
            }
            // A watch outlasts a restart of the operator.
            Err(error) if watch && error.downcast_ref().is_some_and(|Failure(code, _)| *code == Code::Unreachable) => {
                eprintln!("error: {}", printable(&error.to_string()));
            }
            Err(error) => return Err(error),
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

async fn fetch(kept: &mut Option<Admin>, id: Option<&str>, common: &Common) -> anyhow::Result<HubStatus> {
    let mut admin = match kept.take() {
        Some(admin) => admin,
        None => common.place.connect().await?,
    };
    let mut status: HubStatus = admin.get("status").await?;
    *kept = Some(admin);
    if let Some(id) = id {
        let known =
            status.destinations.iter().map(|d| &*d.id).chain(status.orphaned_queues.iter().map(|orphan| &*orphan.id));
        let is_wanted = |other: &str| DestinationId::new(id).is_ok_and(|id| DestinationId::new(other) == Ok(id));
        if id != ENDPOINT && !known.clone().any(is_wanted) {
            return Err(refusal(Problem::unknown_id(id, known)));
        }
        status.destinations.retain(|destination| is_wanted(&destination.id));
        status.orphaned_queues.retain(|orphan| is_wanted(&orphan.id));
    }
    Ok(status)
}

fn describe(status: &HubStatus, in_detail: bool) -> String {
    let mut parts = Vec::new();
    if in_detail {
        parts.extend(status.destinations.iter().map(detail));
    } else if status.destinations.is_empty() {
        parts.push("There are no destinations.".into());
    } else {
        let header = ["ID", "STATE", "QUEUED", "RETRYING", "DEAD", "OLDEST", "OWNER", "NEXT PROBE", "LAST FAILURE"];
        parts.push(table(&header, status.destinations.iter().map(row)));
        let noteworthy =
            status.destinations.iter().filter(|d| !d.ready || d.blocked_by.is_some() || d.blocked_keys > 0);
        parts.push(noteworthy.map(|d| format!("{}: {}: {}\n", d.id, d.reason, printable(&d.message))).collect());
    }
    let endpoint = &status.endpoint_queue;
    let notes = [
        Some(format!("{} held", endpoint.held)),
        endpoint.oldest_age_seconds.map(|seconds| format!("the oldest for {}", age(seconds))),
        endpoint.holding.then(|| "holding new messages".into()),
        endpoint.release_blocked_by.as_ref().map(|id| format!("the full queue of {id:?} stops the release")),
    ];
    parts.push(format!("Endpoint queue: {}", notes.into_iter().flatten().collect::<Vec<_>>().join(", ")));
    if !status.orphaned_queues.is_empty() {
        let rows = status.orphaned_queues.iter().map(|o| {
            vec![
                o.id.clone(),
                o.namespace.clone(),
                o.queued.to_string(),
                o.retrying.to_string(),
                o.dead_letters.to_string(),
            ]
        });
        parts.push(format!("Orphaned queues:\n{}", table(&["ID", "NAMESPACE", "QUEUED", "RETRYING", "DEAD"], rows)));
    }
    parts.push(status.problems.iter().map(|problem| format!("Problem: {}\n", printable(problem))).collect());
    parts.iter().map(|part| part.trim_end()).filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn state(destination: &DestinationStatus) -> String {
    destination.state.map_or_else(|| destination.reason.clone(), |state| format!("{state:?}"))
}

fn failure(LastFailure { time, status, message, .. }: &LastFailure) -> String {
    let status = status.map(|status| format!("{status} ")).filter(|status| !message.starts_with(status));
    format!("{}: {}{message}", relative(time), status.unwrap_or_default())
}

fn row(destination: &DestinationStatus) -> Vec<String> {
    vec![
        destination.id.clone(),
        state(destination),
        destination.queued.to_string(),
        destination.retrying.to_string(),
        destination.dead_letters.to_string(),
        or_dash(destination.oldest_age_seconds.map(age)),
        or_dash(destination.owner.as_ref()),
        or_dash(destination.next_probe.as_deref().map(relative)),
        or_dash(destination.last_failure.as_ref().map(|last| brief(&failure(last), 70))),
    ]
}

fn detail(destination: &DestinationStatus) -> String {
    let about = fields([
        ("Id", Some(destination.id.clone())),
        ("Resource", Some(format!("{}/{}", destination.namespace, destination.name))),
        ("State", Some(state(destination))),
        ("Condition", Some(format!("{}: {}", destination.reason, destination.message))),
        ("Owner", Some(or_dash(destination.owner.as_ref()))),
        ("Blocked keys", (destination.blocked_keys > 0).then(|| destination.blocked_keys.to_string())),
        ("Last failure", destination.last_failure.as_ref().map(failure)),
        ("Next probe", destination.next_probe.as_deref().map(relative)),
    ]);
    let rows = destination.queues.iter().map(|(queue, used)| {
        let space = format!("{} of {}", size::format(used.bytes), size::format(used.capacity_bytes));
        vec![queue.label().into(), used.messages.to_string(), space, or_dash(used.oldest_age_seconds.map(age))]
    });
    format!("{about}\n{}", table(&["QUEUE", "MESSAGES", "SPACE", "OLDEST"], rows))
}
