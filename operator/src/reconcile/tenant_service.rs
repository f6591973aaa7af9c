//! Where a tenant's `serviceRef` may lead.

use std::net::IpAddr;

use waystation_cluster::Entry;
use waystation_crds::config::Settings;

use crate::finding::{Finding, Reason};
use crate::resources::Resources;

/// The addresses of the Service that a tenant's entry names, if it names one. Fails if that could lead anywhere else
/// than to pods of the tenant's own namespace.
pub(super) fn addresses(settings: &Settings, resources: &Resources, entry: &Entry) -> Result<Vec<IpAddr>, Finding> {
    let is_tenant = resources.is_foreign(&entry.namespace) && settings.tenant(&entry.namespace).is_some();
    let Some(name) = entry.spec.service_ref.as_ref().filter(|_| is_tenant).map(|service| &service.name) else {
        return Ok(Vec::new());
    };
    let fault = match resources.services.get(&(entry.namespace.clone(), name.clone())) {
        None => "does not exist",
        Some(service) if service.type_.as_deref() == Some("ExternalName") => "is of type ExternalName: use url",
        Some(service) if service.selector.iter().flatten().next().is_none() => "has no selector: use url",
        // A headless Service has no address, so its pods are reached only if the tenant's `egress.allow` has them.
        Some(service) => {
            return Ok(service.cluster_ips.iter().flatten().filter_map(|text| text.parse().ok()).collect());
        }
    };
    Err(Reason::ServiceUnavailable.because(format!("spec.serviceRef: messages wait, since the Service {name} {fault}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::reconcile::fixtures::{Rig, destination, settings};

    #[test]
    fn a_tenants_service_must_select_pods_of_its_own_namespace() {
        let mut rig = Rig::default();
        let tenant = json!({"namespace": "a", "senders": ["*"], "whenFull": "Drop"});
        rig.resources.settings = Some(settings("s", json!({"tenants": [tenant]})));
        let resource = destination("a", "d", json!({"url": null, "serviceRef": {"name": "s"}}));
        let mut with_service = |service: Value| {
            rig.resources.services.insert(("a".into(), "s".into()), serde_json::from_value(service).unwrap());
            rig.apply(&[&resource]);
            let entry = &rig.snapshot.destinations[0];
            (entry.withheld.is_some(), json!(entry.service_addresses))
        };
        let own = json!({"selector": {"app": "a"}, "clusterIPs": ["10.96.0.7"]});
        assert_eq!(with_service(own.clone()), (false, json!(["10.96.0.7"])));
        assert_eq!(with_service(json!({"type": "ExternalName", "selector": {"app": "a"}})), (true, json!([])));
        assert_eq!(with_service(json!({"clusterIPs": ["10.96.0.7"]})), (true, json!([])));
        assert_eq!(with_service(own), (false, json!(["10.96.0.7"])));
    }
}
