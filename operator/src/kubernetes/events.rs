//! Writing Events.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::api::DynamicObject;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use tracing::warn;
use waystation_crds::text::clip;

use super::scope::{AT_ONCE, Kind, Scope};
use crate::action_events::{ActionEvent, ActionEvents};
use crate::api_call::{CallError, call};
use crate::finding::{MAX_MESSAGE_BYTES, Notice};
use crate::status::kind::count;

/// A long action has at most one Event in this time.
const ACTION_INTERVAL: Duration = Duration::from_secs(5);

/// Records an Event about a resource. `pod` is this operator's name.
pub(super) async fn record(
    scope: &Scope,
    pod: &str,
    about: &ObjectReference,
    notice: &Notice,
) -> Result<(), CallError> {
    let event = Event {
        type_: if notice.is_warning { EventType::Warning } else { EventType::Normal },
        reason: notice.reason.clone(),
        note: Some(clip(&notice.message, MAX_MESSAGE_BYTES).into()),
        action: "Reconcile".into(),
        secondary: None,
    };
    let reporter = Reporter { controller: "waystation.dev/operator".into(), instance: Some(pod.into()) };
    // A recorder folds repeats by their reason and drops the new text, so each Event gets its own.
    call(Recorder::new(scope.client.clone(), reporter).publish(&event, about)).await
}

/// Records an Event for each action that this operator carries out, whether or not it leads.
pub(super) async fn record_actions(scope: &Scope, pod: &str, actions: &ActionEvents) {
    let record_one = async |(ActionEvent { namespace, name, uid, reason, user }, messages)| {
        let resource = Kind::Destination.resource();
        let about = DynamicObject::new(&name, &resource).within(&namespace).object_ref(&resource);
        let what = if messages == 0 { String::new() } else { format!("{}, ", count(messages, "message")) };
        let notice = Notice::normal(reason, format!("{what}by {user}"));
        if let Err(error) = record(scope, pod, &ObjectReference { uid: Some(uid), ..about }, &notice).await {
            warn!(name, %error, "cannot record an Event");
        }
    };
    loop {
        let writes: Vec<_> = actions.take().await.into_iter().map(&record_one).collect();
        futures::stream::iter(writes).buffer_unordered(AT_ONCE).collect::<()>().await;
        tokio::time::sleep(ACTION_INTERVAL).await;
    }
}
