//! The hub's resources, as the faults that are under way leave them.

use serde_json::{Value, json};
use waystation_e2e::{destination, elastic_settings, merge, tenant};

use crate::destination::{
    AWS_KEY_ID, AWS_SECRET, Destination, KEY_HEADER, NUMBER_FIELD, NUMBER_HEADER, SECRET, TENANT, TOKEN,
};
use crate::plan::Edit;
use crate::senders::{self, PARTNER};

/// History takes 4Gi of it. The rest is for the queues, which are elastic.
const POOL: u64 = 6 << 30;
const HANDLERS: usize = 32;
const DISPATCH_LIST_MULTIPLIER: usize = 4;
/// The most messages of one destination that its owner has claimed at once.
pub const CLAIMED: usize = HANDLERS * DISPATCH_LIST_MULTIPLIER;
/// The destination that [`Edit::AddDestination`] adds, as kubectl names it. The ledger does not follow it.
pub const VISITOR: &str = "destination/visitor";

/// The names of the destinations that [`Edit::Crowd`] adds. The ledger does not follow them.
pub fn crowd() -> impl Iterator<Item = String> {
    (0..40).map(|number| format!("crowd-{number:02}"))
}

pub struct Manifests {
    /// The edits in force.
    pub edits: Vec<Edit>,
    /// The revision of the edited destination's filter. It only rises.
    pub revision: u32,
    /// The pool's size while it has nothing free.
    pub full_pool: Option<u64>,
    /// The receivers' URLs, in the order of [`Destination::ALL`].
    urls: Vec<String>,
    visitor_url: String,
    senders: Value,
}

impl Manifests {
    pub fn new(urls: Vec<String>, visitor_url: String, senders: Value) -> Self {
        Self { edits: Vec::new(), revision: 0, full_pool: None, urls, visitor_url, senders }
    }

    /// The resources in the hub's own namespace.
    pub fn render(&self) -> Vec<Value> {
        let mut manifests = Vec::from(senders::secrets());
        manifests.extend([self.settings(), self.secret(), aws_secret()]);
        for (destination, url) in Destination::AT_HOME.into_iter().zip(&self.urls) {
            if destination == Destination::Recreated && self.has(Edit::Recreate) {
                continue;
            }
            let url = format!("{url}/{}", if self.has(Edit::Retune) { "moved" } else { "" });
            let suspend = self.has(Edit::Suspend) && matches!(destination, Destination::Flaky | Destination::Ordered);
            let mut spec = json!({"url": url, "suspend": suspend});
            if destination == Destination::Cramped && !self.has(Edit::Unsize) {
                spec["storage"] = json!({"queue": "256Ki"});
            }
            manifests.push(destination.manifest(self.revision, spec));
        }
        manifests.push(destination("events", json!({"url": self.visitor_url, "hubEvents": true})));
        if self.has(Edit::AddDestination) {
            let include = json!([{"cel": Destination::Flaky.filter()}]);
            let spec = json!({"url": self.visitor_url, "include": include, "deletionPolicy": "Purge"});
            manifests.push(destination("visitor", spec));
        }
        if self.has(Edit::Crowd) {
            let include = json!([{"cel": format!("int(headers['{KEY_HEADER}']) % 4 == 1")}]);
            let spec = json!({"url": self.visitor_url, "include": include, "deletionPolicy": "Purge"});
            manifests.extend(crowd().map(|name| destination(&name, spec.clone())));
        }
        let team = if self.has(Edit::Relabel) { "second" } else { "first" };
        let labels = json!({"metadata": {"labels": {"team": team}}});
        manifests.into_iter().map(|manifest| merge(manifest, labels.clone())).collect()
    }

    /// The one resource in the tenant's namespace.
    pub fn of_tenant(&self) -> Value {
        Destination::Tenant.manifest(self.revision, json!({"url": self.urls[Destination::Tenant as usize]}))
    }

    fn has(&self, edit: Edit) -> bool {
        self.edits.contains(&edit)
    }

    fn settings(&self) -> Value {
        let retuned = self.has(Edit::Retune);
        let number =
            format!("'{NUMBER_HEADER}' in headers ? headers['{NUMBER_HEADER}'] : raw.substring(0, raw.indexOf(':'))");
        elastic_settings(json!({
            "offlineRetry": "1s",
            "errorBackoff": ["100ms", "300ms"],
            "errorRetry": "1s",
            "dispatchFromEndpoint": !self.has(Edit::Hold),
            "storagePool": self.full_pool.unwrap_or(POOL),
            "history": {"size": "4Gi", "bodies": true, "fields": {NUMBER_FIELD: {"cel": number}}},
            "ingest": {"maxBodySize": "32Ki", "senders": self.senders},
            // The ledger counts a dropped copy as lost, so the tenant's full queue refuses the sender.
            "tenants": [tenant(TENANT, json!({"senders": [PARTNER], "storage": "256Mi", "whenFull": "Reject"}))],
            "dispatcher": {
                "handlers": if retuned { HANDLERS / 4 } else { HANDLERS },
                "recycleCount": if retuned { 500 } else { 0 },
                "dispatchListMultiplier": DISPATCH_LIST_MULTIPLIER,
                "restartPeriod": "4s",
            },
        }))
    }

    fn secret(&self) -> Value {
        let is_usable = !self.has(Edit::Relabel);
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": SECRET, "labels": {"waystation.dev/secret": is_usable.to_string()}},
            "stringData": {"token": TOKEN},
        })
    }
}

fn aws_secret() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": AWS_SECRET, "labels": {"waystation.dev/secret": "true"}},
        "stringData": {"AWS_ACCESS_KEY_ID": AWS_KEY_ID, "AWS_SECRET_ACCESS_KEY": "a-secret-for-batched"},
    })
}
