//! A real schedule on a virtual clock, with NATS and the destination in memory.
//!
//! | File | Job |
//! |---|---|
//! | `world` | Plays the worker: it carries out each action after a random delay |
//! | `nats` | The three queues |
//! | `destination` | The receiver, which checks order and limits as each request comes |
//! | `faults` | Seeded random runs. `WAYSTATION_SIMULATIONS` sets which seeds each test tries |
//! | `scenarios` | One behaviour at a time |
//! | `errors` | The same, for final answers and for attempts that make no request |
//! | `batches`, `expiry`, `disabling` | The same, for `batch`, for `maxAge` and for `disableAfter` |
//! | `patience` | The default schedules, and the rates that destinations with limits and outages get |

mod batches;
mod destination;
mod disabling;
mod errors;
mod expiry;
mod faults;
mod nats;
mod patience;
mod scenarios;
mod world;
