//! The config that the operator publishes: one value, so that a pod never sees half of a change.
//!
//! It is JSON with the resources' own specs in it, compressed with gzip. The key `current` holds a version byte, the
//! number of further parts (4 bytes), the generation (8 bytes) and the first part. The others are `part.<generation>.<n>`.
//!
//! A pod never passes over a field that it does not know. So a new field must be left out while older pods are live.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};

use bytes::{Buf, BufMut, Bytes};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::{RawValue, to_raw_value};
use waystation_crds::Invalid;
use waystation_crds::config::Settings;
use waystation_crds::resource::SettingsSpec;
use waystation_jetstream::{Cause, Error, NO_REVISION, Nats};
use waystation_message::Timestamp;
use waystation_queue::config_bucket;

use super::entry::{Entry, Queueless, read_whole};
use super::error::ConfigError;
use super::seal::Sealed;

const VERSION: u8 = 1;
const CURRENT: &str = "current";
const PART_BYTES: usize = 128 << 10;

/// The published config.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    /// Grows with each change, even across the loss of the bucket.
    pub generation: u64,
    /// The term of the operator that wrote it. An operator never replaces a config from a later term than its own.
    pub term: u64,
    /// The hub's name in `Via`, unless the settings give one. It is made once, so it also identifies NATS's store.
    pub generated_name: String,
    /// The settings in force.
    pub settings: SettingsSpec,
    /// Where the settings came from.
    pub settings_origin: SettingsOrigin,
    /// The resource that they were last read from.
    pub settings_source: Option<SettingsSource>,
    /// The generation in which the settings or the senders last changed.
    pub settings_since: u64,
    /// The size that history's streams have, if bodies are kept. It can be less than the settings ask for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history_size: Option<u64>,
    /// No pod of the previous release is alive. Such a pod cannot read this field, so it is then left out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_upgraded: bool,
    /// Records may be stored compressed, since no dispatcher of the previous release is expected to read them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compresses: bool,
    /// The headers that look like credentials, and that a spec has read since before ingest removed those. They are
    /// still stored, or its filter would stop matching. No receiver gets them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub still_read: BTreeSet<String>,
    /// Why there are no settings to go by, if there are none. Nothing is then accepted or sent.
    pub closed: Option<String>,
    /// [`crate::SenderSecrets`], sealed for ingest.
    pub senders: Option<Sealed>,
    /// Whether new messages are held.
    pub hold: Hold,
    /// The generation in which `hold` last changed.
    pub hold_since: u64,
    /// The namespaces that have not been read since the config was lost or first made. Messages are held meanwhile,
    /// since the Destinations there would miss them unseen.
    pub awaited_namespaces: BTreeSet<String>,
    /// The destinations that have queues.
    #[serde(skip)]
    pub destinations: Vec<Entry>,
    /// The Destinations that have none.
    pub queueless: Vec<Queueless>,
    /// Since when some destination has asked for the hub's events.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub events_since: Option<Timestamp>,
    /// What has lately vanished from NATS. It is kept here so that every operator can report it.
    pub losses: Vec<Loss>,
    /// Why this version cannot read the part of the config that is not about one destination, if it cannot.
    #[serde(skip)]
    pub not_understood: Option<String>,
}

/// Where the settings in force came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum SettingsOrigin {
    /// The first release wrote the config, and did not say.
    #[default]
    Unrecorded,
    /// There have never been any, so the defaults apply.
    Defaults,
    /// They are the last valid spec of the resource.
    Resource,
    /// The resource was deleted. They are the defaults, with the values that guard the hub kept.
    Deleted,
    /// Settings are expected, and none has been valid yet. Ingest is closed.
    Awaited,
}

/// A DispatchSettings resource.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SettingsSource {
    /// Its namespace, which is where the senders' Secrets are.
    pub namespace: String,
    /// Its uid.
    pub uid: String,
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
    /// Nothing is held, and the endpoint queue is empty.
    Off,
}

/// Messages that vanished from NATS.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Loss {
    /// When the operator noticed.
    pub at: Timestamp,
    /// The destination's id, unless the loss is the whole hub's.
    pub destination: Option<String>,
    /// What was lost, in a sentence.
    pub message: String,
}

impl Snapshot {
    /// The context in which [`Self::senders`] is sealed.
    pub const SENDERS: &str = "senders";

    /// The settings in force, with their defaults filled in.
    pub fn compile_settings(&self) -> Result<Settings, Invalid> {
        let mut settings = match &self.settings_source {
            Some(source) => Settings::compile_in(&source.namespace, &self.settings)?,
            None => Settings::compile(&self.settings)?,
        };
        settings.history.size_in_force = self.history_size;
        settings.keep_storing(&self.still_read);
        if !self.is_upgraded {
            settings.await_upgrade();
        }
        Ok(settings)
    }

    /// The published config and its revision, or nothing before the first.
    pub async fn load(nats: &Nats) -> Result<Option<(Self, u64)>, ConfigError> {
        let bucket = config_bucket(nats);
        let Some(slot) = bucket.get(CURRENT).await?.filter(|slot| !slot.value.is_empty()) else { return Ok(None) };
        let mut head = slot.value;
        let (Ok(VERSION), Ok(parts), Ok(generation)) = (head.try_get_u8(), head.try_get_u32(), head.try_get_u64())
        else {
            return Err(ConfigError::LaterVersion);
        };
        let mut compressed = head.to_vec();
        for number in 1..=parts {
            // A part is gone once a newer config has replaced this one.
            compressed.extend(bucket.get(&format!("part.{generation}.{number}")).await?.ok_or(Error::Conflict)?.value);
        }
        let mut json = Vec::new();
        GzDecoder::new(&compressed[..])
            .read_to_end(&mut json)
            .map_err(|error| ConfigError::Corrupt(Cause::new(error)))?;
        let snapshot = Self::read(&json).map_err(|error| ConfigError::Corrupt(Cause::new(error)))?;
        Ok(Some((snapshot, slot.position.sequence)))
    }

    /// The entries are read one at a time, since a tree of JSON takes many times the memory of its text.
    fn read(json: &[u8]) -> serde_json::Result<Self> {
        let mut fields: BTreeMap<String, &RawValue> = serde_json::from_slice(json)?;
        // Destinations that are not a list must not pass for none.
        let entries = fields.remove("destinations").map(|list| serde_json::from_str::<Vec<&RawValue>>(list.get()));
        let entries = entries.transpose()?.unwrap_or_default();
        // Release 0.2 stored this field, which says nothing that the settings do not.
        fields.remove("settingsLevel");
        let stored = serde_json::to_value(fields)?;
        let snapshot = read_whole(&stored).unwrap_or_else(|cause| Self {
            generation: stored["generation"].as_u64().unwrap_or_default(),
            term: stored["term"].as_u64().unwrap_or_default(),
            generated_name: stored["generatedName"].as_str().unwrap_or_default().into(),
            settings_origin: SettingsOrigin::Awaited,
            not_understood: Some(cause),
            ..Self::default()
        });
        let entries = entries.into_iter().map(|entry| serde_json::from_str(entry.get()).map(Entry::read));
        Ok(Self { destinations: entries.collect::<Result<_, _>>()?, ..snapshot })
    }

    fn write(&self) -> serde_json::Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Stored<'a> {
            #[serde(flatten)]
            snapshot: &'a Snapshot,
            destinations: Vec<Box<RawValue>>,
        }
        let entries = self.destinations.iter().map(|entry| to_raw_value(&entry.write()));
        serde_json::to_vec(&Stored { snapshot: self, destinations: entries.collect::<Result<_, _>>()? })
    }

    /// The revision of the published config, which is cheaper to ask for than the config.
    pub async fn revision(nats: &Nats) -> Result<u64, Error> {
        Ok(config_bucket(nats).stream.info().await?.last().sequence)
    }

    /// Replaces the config if it is still at the revision `expected`, which is 0 for none. Returns the new revision.
    ///
    /// Each write names the revision that it replaces, and the purge has no filter. So NATS's log shows all that is
    /// removed, which the repair after a power cut needs.
    pub async fn publish(&self, nats: &Nats, expected: u64) -> Result<u64, ConfigError> {
        let bucket = config_bucket(nats);
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let written = self.write().map_err(Into::into).and_then(|json| encoder.write_all(&json));
        let compressed = written.and_then(|()| encoder.finish());
        let compressed = compressed.map_err(|error| ConfigError::Compression(Cause::new(error)))?;
        let parts: Vec<&[u8]> = compressed.chunks(PART_BYTES).collect();
        for (number, part) in parts.iter().enumerate().skip(1) {
            // An earlier try may have left this part.
            let key = format!("part.{}.{number}", self.generation);
            let left = bucket.get(&key).await?.map_or(NO_REVISION, |slot| slot.position.sequence);
            bucket.put(&key, Bytes::copy_from_slice(part), Some(left)).await?;
        }
        let mut current = vec![VERSION];
        current.put_u32(parts.len() as u32 - 1);
        current.put_u64(self.generation);
        current.put_slice(parts[0]);
        // Someone may have deleted the key with NATS's own tools, which leaves a tombstone that has a revision.
        let deleted = if expected == NO_REVISION { bucket.get(CURRENT).await? } else { None };
        let replaced = deleted.filter(|slot| slot.value.is_empty()).map_or(expected, |slot| slot.position.sequence);
        let revision = bucket.put(CURRENT, current.into(), Some(replaced)).await?;
        bucket.nudge().await;
        // All that is older than the replaced revision is old parts. If this fails, they go the next time.
        if expected != NO_REVISION {
            _ = bucket.stream.purge_where(json!({"seq": expected + 1})).await;
        }
        Ok(revision)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(stored: serde_json::Value) -> Snapshot {
        Snapshot::read(stored.to_string().as_bytes()).unwrap()
    }

    /// This is what the first release stored. It must stay readable, so never edit it.
    #[test]
    fn the_first_releases_config_opens_whole() {
        let snapshot = read(json!({
            "generation": 9, "generatedName": "waystation-1", "settings": {"loopLimit": 3}, "settingsSince": 8,
            "senders": null, "hold": "Off", "holdSince": 7,
            "destinations": [{
                "namespace": "n", "name": "d", "uid": "u", "spec": {"url": "http://h/"}, "credentials": "c2VhbGVk",
                "withheld": null, "draining": false, "since": 6, "retargeted": 5,
            }],
        }));
        assert_eq!(snapshot.not_understood, None);
        assert_eq!(snapshot.settings.loop_limit, Some(3));
        assert_eq!(snapshot.destinations[0].not_understood, None);
        assert_eq!(snapshot.destinations[0].retargeted, Timestamp(5));
        assert_eq!(Snapshot::read(&snapshot.write().unwrap()).unwrap(), snapshot);
    }

    #[test]
    fn the_levels_that_release_0_2_stored_are_read() {
        let snapshot = read(json!({"settingsLevel": 2, "destinations": [{"spec": {"url": "http://h/"}, "level": 2}]}));
        assert_eq!((snapshot.not_understood, &snapshot.destinations[0].not_understood), (None, &None));
    }

    #[test]
    fn destinations_that_cannot_be_read_are_not_taken_for_none() {
        assert!(Snapshot::read(br#"{"destinations": {"d": {}}}"#).is_err());
    }

    #[test]
    fn an_unknown_setting_is_never_passed_over() {
        let snapshot = read(json!({"generation": 9, "term": 4, "settings": {"later": []}, "destinations": [{}]}));
        assert_eq!(snapshot.not_understood.as_deref(), Some("the field settings.later is unknown"));
        assert_eq!(snapshot.term, 4);
        assert_eq!(snapshot.destinations.len(), 1);
    }
}
