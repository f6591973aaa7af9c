//! The room that a waiting message of 1 KiB takes in its queue, against the previous release.

use std::fmt;
use std::path::Path;

use serde_json::json;
use waystation_e2e::destination;

use crate::nginx::Nginx;
use crate::rig::Rig;
use crate::wrk::{Keys, Posts, Wrk};

const SECONDS: u64 = 2;

pub struct Disk {
    pub packed: Room,
    /// Messages with an idempotency key are never packed.
    pub alone: Room,
}

/// The bytes for each message, as NATS counts them.
#[derive(Clone, Copy)]
pub struct Room {
    pub this: f64,
    pub previous: f64,
}

pub async fn measure(previous: &Path) -> Disk {
    let room =
        async |keys| Room { this: bytes_each(keys, None).await, previous: bytes_each(keys, Some(previous)).await };
    Disk { packed: room(Keys::None).await, alone: room(Keys::Idempotency).await }
}

async fn bytes_each(keys: Keys, binary: Option<&Path>) -> f64 {
    let receiver = Nginx::receiver().await;
    let suspended = destination("first", json!({"url": receiver.url(), "suspend": true}));
    let rig = Rig::launch(3, &[suspended], json!({}), binary).await;
    Wrk::start(rig.address(), Posts { keys, ..Posts::SMALL }, SECONDS).finish().await;
    rig.total(&rig.queues(&["first"]).await, "bytes").await as f64 / rig.accepted().await as f64
}

impl fmt::Display for Room {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.2} times: {:.0} bytes against {:.0}", self.previous / self.this, self.this, self.previous)
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "packed {}; alone {}", self.packed, self.alone)
    }
}
