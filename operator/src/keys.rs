//! The keys with which the operator seals credentials.

use std::io;
use std::path::Path;

use waystation_cluster::SealingKey;
use waystation_message::Role;

/// The sealing key of each role.
pub struct Keys {
    pub(crate) ingest: SealingKey,
    pub(crate) dispatcher: SealingKey,
}

impl Keys {
    /// Reads the keys in a folder, and creates those that are missing.
    pub fn in_folder(folder: &Path) -> io::Result<Self> {
        let key = |role| SealingKey::read_or_create(folder, role);
        Ok(Self { ingest: key(Role::Ingest)?, dispatcher: key(Role::Dispatcher)? })
    }
}
