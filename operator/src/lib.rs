//! Resources to streams and config, and from there to status.
//!
//! A source ([`files`] or [`kubernetes`]) hands all its `resources` to the `reconciler`, which works out a `plan`,
//! brings the streams in line (`provision`), publishes the config and reports. [`admin`] serves the operating commands.

pub mod admin;
pub mod files;
pub mod kubernetes;
mod metrics;
mod overview;
mod reconcile;
mod resources;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use waystation_queue::{Layout, Nats, Role, SealingKey};

use admin::api::HubStatus;
use resources::Verdict;

/// Tells what is known of each resource, and what is wrong beyond any one of them. It is asked far less often than
/// that changes.
type Verdicts = Box<dyn Fn() -> (Vec<Verdict>, Vec<String>) + Send>;

/// What the operator's parts share.
pub struct Hub {
    nats: Nats,
    layout: Layout,
    ready: AtomicBool,
    verdicts: Mutex<Verdicts>,
    /// For when NATS cannot be asked.
    last_status: Mutex<HubStatus>,
}

impl Hub {
    pub fn new(nats: Nats, replicas: u8) -> Arc<Self> {
        let layout = Layout::new(nats.clone(), replicas);
        Arc::new(Self {
            nats,
            layout,
            ready: AtomicBool::new(false),
            verdicts: Mutex::new(Box::new(Default::default)),
            last_status: Mutex::default(),
        })
    }

    /// The resources have been read and acted on, or another operator leads.
    pub fn is_ready(&self) -> bool {
        self.ready.load(Ordering::Relaxed) && self.nats.is_connected()
    }
}

/// The sealing key of each role.
pub struct Keys {
    ingest: SealingKey,
    dispatcher: SealingKey,
}

impl Keys {
    /// Reads the keys in a folder, and creates those that are missing.
    pub fn in_folder(folder: &std::path::Path) -> std::io::Result<Self> {
        let key = |role| SealingKey::read_or_create(folder, role);
        Ok(Self { ingest: key(Role::Ingest)?, dispatcher: key(Role::Dispatcher)? })
    }
}
