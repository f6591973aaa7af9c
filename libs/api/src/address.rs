//! Naming one message.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;
use waystation_message::Timestamp;

use crate::time::parse_time;

/// A message's id, or `ID@TIME`.
///
/// An id that is made from an idempotency key is the same each time that the key is used. The time at which a message
/// was accepted tells those uses apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
#[schemars(with = "String")]
pub struct Address {
    /// The id, which receivers get.
    #[schemars(with = "String")]
    pub id: Uuid,
    /// When the message was accepted.
    pub accepted: Option<Timestamp>,
}

/// A text that is not an address.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a message id, which looks like 0199f3a2-5c1e-7b40-9d2f-3a6c8e1b7f05 and may have @TIME after it")]
pub struct NotAnAddress(String);

impl Address {
    /// The address of exactly this message. An id that is not made from a key needs no time.
    pub fn of(id: Uuid, accepted: Timestamp) -> Self {
        Self { id, accepted: Some(accepted).filter(|_| id.get_timestamp().is_none()) }
    }

    /// Whether it names a message. Its time may have been cut to the millisecond or the second, as the hub prints it.
    pub fn names(&self, id: Uuid, accepted: Timestamp) -> bool {
        let is_cut_from = |time: Timestamp| [1, 1000, 1_000_000].iter().any(|unit| accepted.0 / unit * unit == time.0);
        self.id == id && self.accepted.is_none_or(is_cut_from)
    }
}

impl From<Uuid> for Address {
    fn from(id: Uuid) -> Self {
        Self { id, accepted: None }
    }
}

impl FromStr for Address {
    type Err = NotAnAddress;

    fn from_str(text: &str) -> Result<Self, NotAnAddress> {
        let (id, time) = text.split_once('@').map_or((text, None), |(id, time)| (id, Some(time)));
        let accepted = time.map(|time| parse_time(time, Timestamp::now())).transpose();
        match (id.trim().parse(), accepted) {
            (Ok(id), Ok(accepted)) => Ok(Self { id, accepted }),
            _ => Err(NotAnAddress(text.into())),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = self.accepted.map(|time| jiff::Timestamp::from_microsecond(time.0 as i64).unwrap_or_default());
        match time {
            Some(time) => write!(f, "{}@{time:.6}", self.id),
            None => self.id.fmt(f),
        }
    }
}

impl TryFrom<String> for Address {
    type Error = NotAnAddress;

    fn try_from(text: String) -> Result<Self, NotAnAddress> {
        text.parse()
    }
}

impl From<Address> for String {
    fn from(address: Address) -> Self {
        address.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYED: Uuid = Uuid::from_u128(0x0199f3a2_0000_8000_8000_000000000001);
    const ACCEPTED: Timestamp = Timestamp(1_800_000_000_123_456);

    #[test]
    fn an_address_names_one_use_of_a_key_by_any_time_that_the_hub_prints() {
        let address = Address::of(KEYED, ACCEPTED);
        assert_eq!(address.to_string().parse(), Ok(address));
        assert!(!address.names(KEYED, Timestamp(ACCEPTED.0 + 1)));
        for time in ["2027-01-15T08:00:00.123Z", "2027-01-15 08:00:00 UTC"] {
            let typed: Address = format!("{KEYED}@{time}").parse().unwrap();
            assert!(typed.names(KEYED, ACCEPTED) && !typed.names(KEYED, Timestamp(ACCEPTED.0 + 1_000_000)), "{time}");
        }
        assert!(format!("{KEYED}@soon").parse::<Address>().is_err());
    }

    #[test]
    fn an_id_of_its_own_is_the_whole_address() {
        let id = Uuid::now_v7();
        assert_eq!(Address::of(id, ACCEPTED).to_string(), id.to_string());
    }
}
