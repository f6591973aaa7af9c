//! Validates a destination's `signing`.

use waystation_message::Timestamp;

use super::values::{MAX_SECRET_REFS, secret_ref};
use crate::Invalid;
use crate::invalid::{compile_each, require};
use crate::resource::{SecretRef, SigningKeyRef, SigningSpec};

/// A secret that requests are signed with.
#[derive(Clone, Debug)]
pub struct SigningKey {
    /// Where it is.
    pub secret: SecretRef,
    /// When it stops signing, if it does.
    pub until: Option<Timestamp>,
}

impl SigningKey {
    /// Whether it signs no more.
    pub fn has_expired(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

pub(super) fn compile(spec: &SigningSpec) -> Result<Vec<SigningKey>, Invalid> {
    require(!spec.secret_refs.is_empty(), "secretRefs", "must not be empty")?;
    let keys = compile_each("secretRefs", &spec.secret_refs, MAX_SECRET_REFS, key)?;
    let cause = "needs a secret with no `until`, or requests would go unsigned one day";
    require(keys.iter().any(|key| key.until.is_none()), "secretRefs", cause)?;
    Ok(keys)
}

fn key(SigningKeyRef { name, key, until }: &SigningKeyRef) -> Result<SigningKey, Invalid> {
    let until = until.as_deref().map(str::parse::<jiff::Timestamp>).transpose();
    let until = until.or(Err(Invalid::new("until", "must be a time with its zone, such as 2027-03-01T00:00:00Z")))?;
    Ok(SigningKey {
        secret: secret_ref(&SecretRef { name: name.clone(), key: key.clone() })?,
        until: until.map(|time| Timestamp(time.as_microsecond().try_into().unwrap_or(0))),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys(list: &str) -> Result<Vec<SigningKey>, String> {
        compile(&serde_yaml::from_str(&format!("secretRefs: {list}")).unwrap()).map_err(|invalid| invalid.to_string())
    }

    #[test]
    fn a_key_expires_at_its_time_in_any_zone() {
        let keys = keys("[{name: a, key: k}, {name: b, key: k, until: 1970-01-01T01:00:10+01:00}]").unwrap();
        let expired = |micros| Vec::from_iter(keys.iter().map(|key| key.has_expired(Timestamp(micros))));
        assert_eq!((expired(9_999_999), expired(10_000_000)), (vec![false, false], vec![false, true]));
    }

    #[test]
    fn a_time_needs_a_zone_and_one_key_must_last() {
        let without_zone = keys("[{name: a, key: k}, {name: b, key: k, until: 2027-03-01}]").unwrap_err();
        assert!(without_zone.starts_with("secretRefs[1].until: must be a time with its zone"), "{without_zone}");
        let all_end = keys("[{name: b, key: k, until: 2027-03-01T00:00:00Z}]").unwrap_err();
        assert!(all_end.starts_with("secretRefs: needs a secret with no `until`"), "{all_end}");
    }
}
