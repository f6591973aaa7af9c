//! Calling the admin API through a restart of the operator.

use std::time::{Duration, Instant};

use anyhow::bail;
use bytes::Bytes;
use serde::Serialize;
use waystation_api::{CallError, Catalog, Client, Route};
use waystation_message::backup::VERSION;

use crate::operate::place::Place;

/// How long a call is repeated while the hub does not answer, or NATS elects a leader.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(20);
const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// A client of the admin API that outlasts a restart of the operator. Each call must be safe to repeat.
pub(super) struct Link(Client);

impl Link {
    /// Connects, and makes sure that the hub writes and reads the same format as this program.
    pub(super) async fn open(place: &Place) -> anyhow::Result<(Self, Catalog)> {
        let link = Self(place.connect().await?);
        let catalog = match link.catalog().await {
            Err(CallError::NotFound(_)) => bail!("this hub has no backups: upgrade it first"),
            other => other?,
        };
        if catalog.version != VERSION {
            bail!("the hub has version {} of the backup format, and this program has {VERSION}", catalog.version);
        }
        Ok((link, catalog))
    }

    pub(super) async fn catalog(&self) -> Result<Catalog, CallError> {
        Client::read(&self.call(Route::Catalog, &[], &(), &[]).await?)
    }

    pub(super) async fn call(
        &self,
        route: Route,
        values: &[&str],
        query: &impl Serialize,
        body: &[u8],
    ) -> Result<Bytes, CallError> {
        let mut first_failure = None;
        loop {
            match self.0.call(route, values, query, body.to_vec()).await {
                Err(CallError::Unreachable(_))
                    if first_failure.get_or_insert_with(Instant::now).elapsed() < OUTAGE_TIMEOUT =>
                {
                    tokio::time::sleep(OUTAGE_PAUSE).await;
                }
                outcome => return outcome,
            }
        }
    }
}
