//! What the pods of one hub share: the published config, membership, reports and commands.
//!
//! | File | Job |
//! |---|---|
//! | `config` | What the operator publishes, and a pod compiles |
//! | `fanout` | Storing a new message for each destination that the config routes it to |
//! | `member` | A pod's place in the hub. It runs the next four |
//! | `lease` | The pod's heartbeat, which is also its right to own destinations |
//! | `config_follower` | Keeping the pod on the published config |
//! | `trouble` | Telling the operators what goes wrong in the pod |
//! | `activity` | Telling the operators how many attempts the pod has made |
//! | `presence`, `report` | What a pod says about itself, and about a destination that it owns |
//! | `cluster_state` | Reading all of those, and claiming a destination |
//! | `control` | Commands from the admin API to an owner |
//! | `account_token` | An owner's request to the operator for a ServiceAccount's token |
//! | `action` | Recording a change to messages, so that it is finished whoever dies |
//! | `purge` | Carrying out a purge, and counting what it deletes |

pub mod account_token;
pub mod action;
pub mod activity;
mod cluster_state;
mod config;
mod config_follower;
pub mod control;
mod fanout;
mod lease;
mod member;
mod presence;
mod purge;
mod report;
pub mod trouble;

pub use cluster_state::{Checkpoint, ClusterState};
pub use config::compiled::Config;
pub use config::credentials::{AwsKeys, Credentials, SenderSecrets};
pub use config::entry::{Entry, NotUnderstood, Queueless};
pub use config::error::ConfigError;
pub use config::routed::{Missed, Routed};
pub use config::seal::{Sealed, SealingKey};
pub use config::search::SearchFilter;
pub use config::snapshot::{Hold, Loss, SettingsOrigin, SettingsSource, Snapshot};
pub use config::target::{Destined, Halted, Target, Withheld};
pub use config_follower::ConfigGuard;
pub use fanout::{Fanout, Refusal, largest_pack};
pub use lease::Lease;
pub use member::Member;
pub use presence::{LEVEL, Presence};
pub use purge::Purge;
pub use report::{Disabled, Failing, LastReport, Outage, Report};
