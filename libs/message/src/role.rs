//! The two kinds of pod that follow the config.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a pod does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It accepts messages.
    Ingest,
    /// It delivers them.
    Dispatcher,
}

impl Role {
    /// The role's name in metrics, logs and file names.
    pub fn label(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Dispatcher => "dispatcher",
        }
    }
}
