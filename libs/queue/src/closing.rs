//! Deleting an empty stream to which pods may still write.
//!
//! NATS deletes a stream whatever it holds. So the stream is first *closed*, which takes it off its subjects, and is
//! deleted only if it is empty once every write that was on its way has been stored. Writers retry meanwhile.

use std::time::Duration;

use async_nats::jetstream::stream::Config;
use bytes::Bytes;
use serde_json::json;
use tokio::time::sleep;
use waystation_jetstream::{Error, Stream, StreamInfo};
use waystation_message::Queue;

use crate::metadata::{CLOSED_AT, HubStream};
use crate::pool::account::Pool;

/// A stream that cannot take a marker is at rest once nothing has been stored in it for this long.
const REST: Duration = Duration::from_millis(100);

/// Deletes the stream if it is empty, and else leaves it open on `subjects`. Returns what is left of it.
pub(crate) async fn delete_if_empty(stream: &Stream, subjects: &[String]) -> Result<Option<StreamInfo>, Error> {
    let Some(found) = stream.info_if_any().await? else { return Ok(None) };
    // What a closed stream holds may be no more than the marker of an attempt that was cut short.
    if found.awaits_deletion() || (found.messages() > 0 && !found.is_closed()) {
        return Ok(Some(found));
    }
    // A sealed stream cannot be changed, and takes no writes.
    let is_empty = if found.config.sealed { Ok(found.messages() == 0) } else { close_if_idle(stream, &found).await };
    if is_empty == Ok(true) {
        return stream.delete().await.map(|()| None);
    }
    let reopened = reopen(stream, Config { subjects: subjects.into(), ..*found.config }).await;
    is_empty.and(reopened).map(Some)
}

/// The only subject of a closed stream.
pub(crate) fn closed_subject(stream: &Stream) -> String {
    format!("{}.closed.{}", stream.nats.prefix(), stream.name())
}

/// Closes the stream, and says whether it is empty and will stay closed. A pod that is growing the stream would open
/// it again with the config that it has read, but it has entered the growth in the ledger before it read that.
async fn close_if_idle(stream: &Stream, found: &StreamInfo) -> Result<bool, Error> {
    let closed = close(stream, found).await?;
    let may_be_growing = found.is_elastic() && {
        let (ledger, _) = Pool::of(&stream.nats).read().await?;
        ledger.may_grant_above(stream.name(), found.max_bytes())
    };
    Ok(closed.messages() == 0 && closed.is_closed() && !may_be_growing)
}

/// Closes the stream, and returns its state once every message that was on its way has been stored.
async fn close(stream: &Stream, found: &StreamInfo) -> Result<StreamInfo, Error> {
    let mut config = Config { subjects: vec![closed_subject(stream)], ..*found.config.clone() };
    // A pod would create such a stream again, and a late deletion would then take the new one's messages.
    if found.is_elastic() && found.queue() != Queue::Queue {
        config.metadata.insert(CLOSED_AT.into(), found.now.0.to_string());
    }
    stream.configure("UPDATE", &config).await?;
    // Someone's edit may have left the stream unable to take a marker, or to be rid of one.
    if config.deny_purge || config.no_ack {
        return wait_for_rest(stream).await;
    }
    match store_marker(stream).await {
        Ok(()) => {
            clear_marker(stream).await?;
            stream.info().await
        }
        Err(Error::Full | Error::Refused { .. }) => wait_for_rest(stream).await,
        Err(error) => Err(error),
    }
}

/// A stream stores messages in the order in which they came. So once this one is stored, all earlier ones are.
async fn store_marker(stream: &Stream) -> Result<(), Error> {
    // The news of a stream's new subject takes a moment to reach every server of a cluster.
    match stream.publish_patiently(closed_subject(stream).into(), Bytes::new()).await {
        Err(error) if error.is_passing() => Err(Error::NoResponders),
        stored => stored.map(drop),
    }
}

async fn clear_marker(stream: &Stream) -> Result<(), Error> {
    if !stream.subjects(&closed_subject(stream)).await?.is_empty() {
        stream.purge_where(json!({"filter": closed_subject(stream)})).await?;
    }
    Ok(())
}

async fn wait_for_rest(stream: &Stream) -> Result<StreamInfo, Error> {
    let mut info = stream.info().await?;
    loop {
        sleep(REST).await;
        let before = std::mem::replace(&mut info, stream.info().await?);
        if before.last() == info.last() {
            return Ok(info);
        }
    }
}

/// Gives a closed stream this config.
pub(crate) async fn reopen(stream: &Stream, mut config: Config) -> Result<StreamInfo, Error> {
    clear_marker(stream).await?;
    config.metadata.remove(CLOSED_AT);
    stream.configure("UPDATE", &config).await
}
