//! One pass over the whole hub. Passes are cheap, and each starts from what it finds, so a crash between any two
//! steps is fixed by the next.
//!
//! `reconciler` runs the steps. The files that decide do no I/O, and have the unit tests.
//!
//! | Step | Decided in | Carried out in |
//! |---|---|---|
//! | Which streams exist, and whether NATS's store is the same one | `store_check` | `inventory` |
//! | Which config the pods have taken up, and what they understand | `uptake` | |
//! | The settings in force | `settings` | |
//! | Who holds each id, with which spec and credentials | `planner`, `plan`, `credentials`, `client_key` | |
//! | A tenant's ids, its limits, and the Services that it may reach | `tenants`, `tenant_service` | |
//! | How large the pool is, and what fits in it | `disk`, `budget` | `provision` |
//! | Creating and repairing streams | | `provision` |
//! | Giving space back to the pool | `reclaim` | `reclaim` |
//! | When a destination leaves, and when a stream is deleted | `removal` | `cleanup` |
//! | The config to publish, and the next step of a hold | `next_config`, `hold` | `published` |
//! | Whether each resource is `Ready` | `readiness`, `overdue` | |

mod budget;
pub(crate) mod cleanup;
mod client_key;
pub(crate) mod credentials;
pub(crate) mod disk;
#[cfg(test)]
mod fixtures;
mod history;
mod hold;
mod inventory;
mod next_config;
mod overdue;
mod plan;
#[cfg(test)]
mod plan_tests;
pub(crate) mod planner;
mod provision;
mod published;
pub(crate) mod readiness;
mod reclaim;
pub(crate) mod reconciler;
mod removal;
mod settings;
pub(crate) mod store_check;
mod tenant_service;
pub(crate) mod tenants;
mod uptake;
