//! Reading the times in NATS's answers.

use serde::Deserialize;
use waystation_message::Timestamp;

/// Reads one of the server's times. Its "no time" is the year 1, which becomes 0.
pub(crate) fn server_time<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Timestamp, D::Error> {
    let time: jiff::Timestamp = String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)?;
    Ok(Timestamp::from_nanos(time.as_nanosecond().try_into().unwrap_or(0)))
}
