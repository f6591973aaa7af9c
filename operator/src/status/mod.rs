//! The hub's state and its health, for the admin API, the resources' status and the gauges.
//!
//! | File | Job |
//! |---|---|
//! | `overview` | Putting the state together from the config, the streams and the pods |
//! | `delivery`, `troubles` | Finding what is wrong with a destination's deliveries, and with all else |
//! | `kind` | Each kind of trouble, with its severity and its advice |
//! | `health` | Concluding what is healthy |
//! | `live` | Doing all of that afresh for the admin API |
//! | `narrow` | Taking out what a team may not see |
//! | `bulletins`, `charts`, `retry_ages`, `specs` | What the operator keeps between two looks at the hub |

pub(crate) mod bulletins;
pub(crate) mod charts;
pub(crate) mod delivery;
pub(crate) mod health;
pub(crate) mod kind;
pub(crate) mod live;
pub(crate) mod narrow;
pub(crate) mod overview;
pub(crate) mod retry_ages;
pub(crate) mod specs;
pub(crate) mod troubles;
