//! Comparing the manifests with what the last run left in NATS, before `run` starts.

use waystation_cluster::{ConfigError, Entry, Snapshot};
use waystation_crds::DestinationId;
use waystation_crds::config::{DestinationConfig, Settings};
use waystation_crds::resource::DeletionPolicy;
use waystation_jetstream::Error;
use waystation_message::Queue;
use waystation_queue::Queues;

use super::manifests::Manifests;
use crate::error::OperatorError;
use crate::hub::Hub;
use crate::reconcile::cleanup::purge;
use crate::reconcile::planner::new_flaws;
use crate::resources::Resource;

/// What to do with the messages of a destination that is no longer in the manifests.
#[derive(Clone, Copy, PartialEq)]
pub enum Removed {
    /// Keep them, unless its `deletionPolicy` said otherwise.
    Keep,
    /// Delete them.
    Purge,
}

/// The reasons not to start that only the last run's state can show.
#[derive(Default)]
pub struct Leftovers {
    /// The destinations that the manifests lack, each with the number of its undelivered messages.
    pub stranded: Vec<(String, u64)>,
    /// The expressions that can never work, and that the last run did not already have in force.
    pub new_flaws: Vec<String>,
}

impl Manifests {
    /// Finds what would keep these manifests from taking over from the last run.
    pub async fn leftovers(&self, hub: &Hub, removed: Removed) -> Result<Leftovers, OperatorError> {
        let published = match Snapshot::load(&hub.nats).await {
            Ok(Some((snapshot, _))) => snapshot.destinations,
            Ok(None) | Err(ConfigError::Nats(Error::NoStream)) => Vec::new(),
            Err(error) => return Err(error.into()),
        };
        let checked = self.check();
        let mut leftovers =
            Leftovers { new_flaws: self.new_flaws(&checked.settings, &published), ..Leftovers::default() };
        if !leftovers.new_flaws.is_empty() {
            return Ok(leftovers);
        }
        let present = checked.destinations;
        // An empty file is more likely a failed redirection than a wish to delete messages.
        let has_empty_file = self.files.values().any(Vec::is_empty);
        for entry in published.iter().filter(|entry| !self.origins.contains_key(&entry.uid)) {
            let Some(id) = entry.id().filter(|id| !present.iter().any(|config| config.id == *id)) else { continue };
            // A tenant's Destination also adopts the queues that have its id without the namespace.
            let mut neighbours = self.resources.destinations.iter().filter(|other| other.namespace == entry.namespace);
            if neighbours.any(|other| DestinationId::new(other.wanted_id()).is_ok_and(|wanted| wanted == id)) {
                continue;
            }
            let queues = Queues::of(&hub.nats, &id);
            let purges_by_policy = entry.spec.deletion_policy == Some(DeletionPolicy::Purge) && !has_empty_file;
            if removed == Removed::Purge || purges_by_policy {
                purge(&queues, id.as_str()).await?;
            }
            let messages = queues.stream(Queue::Queue).length().await? + queues.stream(Queue::Retry).length().await?;
            if messages > 0 {
                leftovers.stranded.push((id.to_string(), messages));
            }
        }
        Ok(leftovers)
    }

    fn new_flaws(&self, settings: &Settings, published: &[Entry]) -> Vec<String> {
        let mut flaws = Vec::new();
        for Resource { namespace, name, uid, spec, .. } in &self.resources.destinations {
            let Ok(spec) = spec else { continue };
            let Ok(config) = DestinationConfig::compile(namespace, name, spec, settings) else { continue };
            let in_force = published.iter().find(|entry| entry.id().as_ref() == Some(&config.id));
            flaws.extend(
                new_flaws(&config, in_force).iter().map(|flaw| format!("{}: {}", self.origins[uid], flaw.invalid)),
            );
        }
        flaws
    }
}
