//! How many attempts a dispatcher has made, on their way to the operators, who keep them for the console's charts.
//!
//! A pod adds up its attempts in memory, and broadcasts what is new once a second. Nothing is stored or repeated, so
//! the charts lack the attempts that were made while NATS could not be reached.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;
use waystation_jetstream::{Error, Nats, Subscription, encode};
use waystation_message::Tally;

/// The most destinations in one broadcast, which then stays well under NATS's default `max_payload`.
const MAX_PER_BROADCAST: usize = 250;

/// The attempts that one pod has not yet broadcast, by destination. Clones share them.
#[derive(Clone, Default)]
pub struct Activity(Arc<Mutex<HashMap<String, Tally>>>);

impl Activity {
    /// Notes attempts to a destination.
    pub fn note(&self, destination: &str, attempts: Tally) {
        let mut tallies = self.0.lock();
        match tallies.get_mut(destination) {
            Some(tally) => tally.add(&attempts),
            None => _ = tallies.insert(destination.into(), attempts),
        }
    }

    /// Sends what has been noted since the last call. An idle pod sends nothing.
    pub(crate) async fn broadcast(&self, nats: &Nats) {
        let tallies = Vec::from_iter(self.0.lock().drain());
        for part in tallies.chunks(MAX_PER_BROADCAST) {
            nats.tell(subject(nats).into(), encode(&part)).await;
        }
    }
}

fn subject(nats: &Nats) -> String {
    format!("{}.activity", nats.prefix())
}

/// Receives the broadcasts of all pods.
pub struct Listener(Subscription);

impl Listener {
    /// Starts to listen.
    pub async fn new(nats: &Nats) -> Result<Self, Error> {
        Ok(Self(nats.subscribe(subject(nats)).await?))
    }

    /// Each destination in the next broadcast and its attempts, or nothing once the connection is closed for good.
    pub async fn next(&mut self) -> Option<Vec<(String, Tally)>> {
        loop {
            if let Ok(tallies) = serde_json::from_slice(&self.0.next().await?.payload) {
                return Some(tallies);
            }
        }
    }
}
