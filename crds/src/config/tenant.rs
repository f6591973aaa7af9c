//! Tenants: the namespaces that are not trusted with the whole hub.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::egress;
use super::values::{ANY_COUNT, QUEUE_SIZE, bytes, count};
use crate::Invalid;
use crate::invalid::{compile_each, require};
use crate::resource::{SettingsSpec, TenantSpec, WhenFull};

/// The entry that covers each namespace without one of its own.
const EVERY_OTHER: &str = "*";

/// What stands for all senders in a tenant's list.
const EVERYONE: &str = "*";

const MAX_TENANTS: usize = 1000;
const MAX_SENDERS: usize = 100;

/// The limits of one namespace. Under the entry `*`, each namespace has these limits to itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    /// The senders whose messages its Destinations are offered. `None` is all of them.
    pub senders: Option<Arc<BTreeSet<String>>>,
    /// The most bytes that all its queues may hold or reserve together.
    pub storage: Option<u64>,
    /// The most Destinations that it may have.
    pub destinations: Option<u32>,
    /// What a full queue does to a new message, whatever its Destinations say.
    pub when_full: WhenFull,
    /// The private addresses that it may reach.
    pub(super) allowed: Vec<IpNet>,
}

/// The hub's tenants.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tenants {
    by_namespace: BTreeMap<String, Tenant>,
    /// While this is unknown, `*` covers every namespace.
    hub_namespace: Option<String>,
    /// The user's entries are missing or cannot be put in force, so these may lack some.
    is_incomplete: bool,
}

impl Tenants {
    pub(super) fn compile(spec: &SettingsSpec) -> Result<Self, Invalid> {
        let senders: Vec<&str> = spec.ingest.senders.iter().map(|sender| sender.name.as_str()).collect();
        let tenants = compile_each("tenants", &spec.tenants, MAX_TENANTS, |tenant| Tenant::compile(tenant, &senders))?;
        let mut by_namespace = BTreeMap::new();
        for (position, tenant) in tenants.into_iter().enumerate() {
            let namespace = &spec.tenants[position].namespace;
            let is_first = by_namespace.insert(namespace.clone(), tenant).is_none();
            require(
                is_first,
                format_args!("tenants[{position}].namespace"),
                format_args!("{namespace:?} is used twice"),
            )?;
        }
        Ok(Self { by_namespace, ..Self::default() })
    }

    /// Exempts the hub's own namespace from `*`. It fails if `spec` has an entry for that namespace.
    pub(super) fn exempt(&mut self, hub_namespace: &str, spec: &SettingsSpec) -> Result<(), Invalid> {
        if let Some(position) = spec.tenants.iter().position(|tenant| tenant.namespace == hub_namespace) {
            let cause = format!("{hub_namespace:?} is the hub's own namespace, which is never a tenant");
            return Err(Invalid::new(format!("spec.tenants[{position}].namespace"), cause));
        }
        self.hub_namespace = Some(hub_namespace.into());
        Ok(())
    }

    pub(super) fn get(&self, namespace: &str) -> Option<&Tenant> {
        if self.hub_namespace.as_deref() == Some(namespace) {
            return None;
        }
        self.by_namespace.get(namespace).or_else(|| self.by_namespace.get(EVERY_OTHER))
    }

    /// Notes that the user wants other entries than these, which are not known.
    pub fn mark_incomplete(&mut self, hub_namespace: &str) {
        self.hub_namespace = Some(hub_namespace.into());
        self.is_incomplete = true;
    }

    /// Whether a namespace has no entry, and may be meant to have one.
    pub fn is_in_doubt(&self, namespace: &str) -> bool {
        self.is_incomplete && self.hub_namespace.as_deref() != Some(namespace) && self.get(namespace).is_none()
    }

    /// Whether there is no entry.
    pub fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
    }
}

impl Tenant {
    fn compile(spec: &TenantSpec, known_senders: &[&str]) -> Result<Self, Invalid> {
        let is_valid = spec.namespace == EVERY_OTHER || is_namespace_name(&spec.namespace);
        require(
            is_valid,
            "namespace",
            format_args!("{:?} is neither `*` nor the name of a namespace", spec.namespace),
        )?;
        let senders = match &spec.senders {
            Some(names) if names == &[EVERYONE] => None,
            Some(names) => Some(compile_each("senders", names, MAX_SENDERS, |name| sender(name, known_senders))?),
            None => None,
        };
        Ok(Self {
            senders: senders.map(|names| Arc::new(names.into_iter().collect())),
            storage: spec.storage.is_some().then(|| bytes("storage", &spec.storage, 0, QUEUE_SIZE)).transpose()?,
            destinations: spec.destinations.map(|most| count("destinations", Some(most), 0, ANY_COUNT)).transpose()?,
            when_full: spec.when_full.unwrap_or(WhenFull::Drop),
            allowed: egress::rules("egress.allow", &spec.egress.allow)?,
        })
    }
}

/// Fails unless each tenant says whose messages it gets, and what its full queue does. Settings that were in force before
/// these were required keep running, so only whoever admits settings checks this.
///
/// Returns the spec as it is published, in which a tenant that gets everyone's messages has no list.
pub fn require_choices(spec: &SettingsSpec) -> Result<SettingsSpec, Invalid> {
    let mut spec = spec.clone();
    for (position, tenant) in spec.tenants.iter_mut().enumerate() {
        let field = |name| format!("spec.tenants[{position}].{name}");
        let advice = r#"is required: list the senders whose messages it gets, or write ["*"] for everyone's"#;
        require(tenant.senders.is_some(), field("senders"), advice)?;
        let advice =
            "is required: with Drop its full queue loses its messages, and with Reject it makes the hub refuse senders";
        require(tenant.when_full.is_some(), field("whenFull"), advice)?;
        tenant.senders.take_if(|names| names == &[EVERYONE]);
    }
    Ok(spec)
}

/// Checks that a tenant's sender is one of the hub's.
fn sender(name: &str, known: &[&str]) -> Result<String, Invalid> {
    require(name != EVERYONE, "", "`*` must be the list's only entry")?;
    if known.contains(&name) {
        return Ok(name.into());
    }
    let listed = if known.is_empty() { "none".into() } else { known.join(", ") };
    Err(Invalid::new("", format!("there is no sender {name:?} in spec.ingest.senders, which lists {listed}")))
}

/// Whether Kubernetes would take this as the name of a namespace.
fn is_namespace_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
        && !name.starts_with('-')
        && !name.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Settings;
    use crate::size::GI;

    fn compile(tenants: &str) -> Result<Settings, Invalid> {
        let sender = "{name: shop, scheme: Bearer, secretRefs: [{name: a, key: b}]}";
        let spec = serde_yaml::from_str(&format!("{{ingest: {{senders: [{sender}]}}, tenants: {tenants}}}"));
        Settings::compile_in("hub", &spec.unwrap())
    }

    #[test]
    fn an_entry_of_its_own_wins_over_the_star_which_never_covers_the_hub() {
        let settings = compile("[{namespace: '*', destinations: 1}, {namespace: a, storage: 5Gi}]").unwrap();
        let own = Tenant {
            senders: None,
            storage: Some(5 * GI),
            destinations: None,
            when_full: WhenFull::Drop,
            allowed: Vec::new(),
        };
        assert_eq!(settings.tenant("a"), Some(&own));
        assert_eq!(settings.tenant("b").unwrap().destinations, Some(1));
        assert_eq!(settings.tenant("hub"), None);
        assert_eq!(compile("[{namespace: a}]").unwrap().tenant("b"), None);
    }

    #[test]
    fn new_settings_must_say_what_a_tenants_full_queue_does() {
        let spec = serde_yaml::from_str("tenants: [{namespace: a, senders: []}]").unwrap();
        assert!(require_choices(&spec).unwrap_err().to_string().starts_with("spec.tenants[0].whenFull: is required"));
    }

    #[test]
    fn each_error_names_its_field_and_cause() {
        for (tenants, expected) in [
            (
                "[{namespace: a, senders: [shop, Shop]}]",
                r#"spec.tenants[0].senders[1]: there is no sender "Shop" in spec.ingest.senders, which lists shop"#,
            ),
            ("[{namespace: a}, {namespace: a}]", r#"spec.tenants[1].namespace: "a" is used twice"#),
            ("[{namespace: a, senders: [shop, '*']}]", "spec.tenants[0].senders[1]: `*` must be the list's only"),
            ("[{namespace: a, egress: {allow: [x]}}]", r#"spec.tenants[0].egress.allow[0]: "x" is not a CIDR"#),
            ("[{namespace: 'team-*'}]", r#"spec.tenants[0].namespace: "team-*" is neither"#),
            ("[{namespace: a}, {namespace: hub}]", r#"spec.tenants[1].namespace: "hub" is the hub's own"#),
            ("[{namespace: a, storage: 5GB}]", r#"spec.tenants[0].storage: "5GB" is not a size"#),
            ("[{namespace: a, destinations: -1}]", "spec.tenants[0].destinations: is -1"),
        ] {
            let error = compile(tenants).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
