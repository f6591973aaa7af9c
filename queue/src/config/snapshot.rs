//! The config that the operator publishes: one value, so that a pod never sees half of a change.
//!
//! It is JSON with the resources' own specs in it, compressed with gzip. The key `current` holds a version byte, the
//! number of further parts (4 bytes), the generation (8 bytes) and the first part. The others are `part.<generation>.<n>`.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use bytes::{Buf, BufMut, Bytes};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use waystation_crds::config::DestinationConfig;
use waystation_crds::resource::{DestinationSpec, SettingsSpec};

use crate::jetstream::key_value::Bucket;
use crate::{Error, Nats, Queues, Sealed, Timestamp};

const VERSION: u8 = 1;
const CURRENT: &str = "current";
const PART: usize = 128 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    /// Grows with each change, even across the loss of the bucket.
    pub generation: u64,
    /// The hub's name in `Via`, unless the settings give one.
    pub generated_name: String,
    pub settings: SettingsSpec,
    /// The generation in which the settings or the senders last changed.
    pub settings_since: u64,
    /// [`SenderSecrets`], sealed for ingest.
    pub senders: Option<Sealed>,
    pub hold: Hold,
    /// The generation in which `hold` last changed.
    pub hold_since: u64,
    pub destinations: Vec<Entry>,
}

/// Whether new messages go to the endpoint queue. The operator takes one step at a time, once every pod has taken
/// the last, so that no message for an ordered destination overtakes a held one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// All are held, and none is released.
    #[default]
    On,
    /// Held messages are released. One for an ordered destination is held too, unless the endpoint queue is empty.
    Guarded,
    /// Nothing more is held. One for an ordered destination waits until the endpoint queue is empty.
    Closing,
    Off,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Entry {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    /// The last good spec. Its URL has no user, password or query.
    pub spec: DestinationSpec,
    /// [`Credentials`], sealed for the dispatcher.
    pub credentials: Option<Sealed>,
    /// Why nothing may be sent.
    pub withheld: Option<String>,
    /// It gets no new messages.
    pub draining: bool,
    /// The generation in which this entry last changed.
    pub since: u64,
    /// When its URL or credentials last changed.
    pub retargeted: Timestamp,
}

/// Has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Credentials {
    /// The whole URL, if part of it is secret.
    pub url: Option<String>,
    /// A header's name and value.
    pub header: Option<(String, String)>,
    /// PEM.
    pub ca: Option<String>,
    /// A certificate chain and its key, in PEM.
    pub identity: Option<(String, String)>,
    pub signing_keys: Vec<Vec<u8>>,
}

impl Credentials {
    /// The context in which they are sealed. With the address in it, whoever can write to NATS still cannot have
    /// them sent elsewhere.
    pub fn context(config: &DestinationConfig) -> String {
        format!("{} {}", Queues::hash_of(&config.id), config.public_url())
    }
}

/// Each sender's keys, by name. One whose Secrets are all unusable has none.
pub type SenderSecrets = BTreeMap<String, Vec<Vec<u8>>>;

impl Snapshot {
    /// The context in which [`Self::senders`] is sealed.
    pub const SENDERS: &str = "senders";

    /// The published config and its revision, or nothing before the first.
    pub async fn load(nats: &Nats) -> Result<Option<(Self, u64)>, Error> {
        let bucket = Bucket::config(nats);
        let Some(slot) = bucket.get(CURRENT).await?.filter(|slot| !slot.value.is_empty()) else { return Ok(None) };
        let mut first = slot.value;
        let (Ok(VERSION), Ok(parts), Ok(generation)) = (first.try_get_u8(), first.try_get_u32(), first.try_get_u64())
        else {
            return Err(Error::unexpected("the published config is from a later version of Waystation"));
        };
        let mut compressed = first.to_vec();
        for n in 1..=parts {
            // A part is gone once a newer config has replaced this one.
            compressed.extend(bucket.get(&format!("part.{generation}.{n}")).await?.ok_or(Error::Conflict)?.value);
        }
        let mut json = Vec::new();
        GzDecoder::new(&compressed[..]).read_to_end(&mut json).map_err(Error::unexpected)?;
        let snapshot =
            serde_json::from_slice(&json).map_err(|e| Error::Unexpected(format!("cannot read the config: {e}")))?;
        Ok(Some((snapshot, slot.position.sequence)))
    }

    /// The revision of the published config, which is cheaper to ask for than the config.
    pub async fn revision(nats: &Nats) -> Result<u64, Error> {
        Ok(Bucket::config(nats).stream.info().await?.last().sequence)
    }

    /// Replaces the revision `expected` (0 for none), which keeps a deposed operator from undoing anything.
    pub async fn publish(&self, nats: &Nats, expected: u64) -> Result<u64, Error> {
        let bucket = Bucket::config(nats);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let json = serde_json::to_vec(self).map_err(Error::unexpected)?;
        let compressed = encoder.write_all(&json).and_then(|()| encoder.finish()).map_err(Error::unexpected)?;
        let parts: Vec<&[u8]> = compressed.chunks(PART).collect();
        for (n, part) in parts.iter().enumerate().skip(1) {
            bucket.put(&format!("part.{}.{n}", self.generation), Bytes::copy_from_slice(part), None).await?;
        }
        let mut current = vec![VERSION];
        current.put_u32(parts.len() as u32 - 1);
        current.put_u64(self.generation);
        current.put_slice(parts[0]);
        let revision = bucket.put(CURRENT, current.into(), Some(expected)).await?;
        bucket.nudge().await;
        // All up to the replaced revision is old. What a failure here leaves behind goes the next time.
        if expected > 0 {
            _ = bucket
                .stream
                .purge_where(serde_json::json!({"seq": expected + 1, "filter": bucket.subject("part.>")}))
                .await;
        }
        Ok(revision)
    }
}
