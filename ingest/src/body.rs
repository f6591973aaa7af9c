//! Receiving a body within the limits on its size, its time and the pod's memory.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Body;

use crate::answer::Refused;

/// A body up to this size is an ordinary one.
const ORDINARY: usize = 64 << 10;

/// The memory for bodies. It is charged as bytes arrive, so announcing a large body reserves nothing. Large bodies
/// may fill only three quarters, so they cannot keep ordinary ones out.
pub(crate) struct Memory {
    limit: usize,
    used: AtomicUsize,
}

/// One request's part of the [`Memory`], given back when it is dropped.
pub(crate) struct Charge<'a> {
    memory: &'a Memory,
    bytes: usize,
}

impl Memory {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, used: AtomicUsize::new(0) }
    }

    /// Opens one request's charge, at zero bytes.
    pub(crate) fn charge(&self) -> Charge<'_> {
        Charge { memory: self, bytes: 0 }
    }
}

impl Charge<'_> {
    /// Raises the charge to `bytes` in all. After an error the caller drops the charge, which gives it all back.
    pub(crate) fn raise_to(&mut self, bytes: usize) -> Result<(), Refused> {
        let more = bytes.saturating_sub(self.bytes);
        let used_before = self.memory.used.fetch_add(more, Ordering::Relaxed);
        let others = used_before - self.bytes;
        self.bytes += more;
        let limit = if bytes > ORDINARY { self.memory.limit / 4 * 3 } else { self.memory.limit };
        // A request that is alone always fits, or a small limit would refuse a permitted body for ever.
        if others == 0 || others + bytes <= limit { Ok(()) } else { Err(Refused::Overloaded) }
    }
}

impl Drop for Charge<'_> {
    fn drop(&mut self) {
        self.memory.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// Reads a whole body of at most `limit` bytes, and charges the memory that it takes.
pub(crate) async fn receive(
    mut body: impl Body<Data = Bytes> + Unpin,
    limit: u64,
    charge: &mut Charge<'_>,
) -> Result<Bytes, Refused> {
    if body.size_hint().lower() > limit {
        return Err(Refused::BodyTooLarge(limit));
    }
    let largest_possible = body.size_hint().upper().unwrap_or(limit) as usize;
    let mut gathered = Vec::new();
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return Err(Refused::BadBody) };
        // A frame that is not data holds trailers, which are not kept.
        let Ok(piece) = frame.into_data() else { continue };
        let length = gathered.len() + piece.len();
        if length as u64 > limit {
            return Err(Refused::BodyTooLarge(limit));
        }
        // A body that arrives in one piece needs no copy.
        if gathered.is_empty() && body.is_end_stream() {
            charge.raise_to(length)?;
            return Ok(piece);
        }
        if length > gathered.capacity() {
            let capacity = length.next_power_of_two().min(largest_possible).max(length);
            charge.raise_to(capacity)?;
            gathered.reserve_exact(capacity - gathered.len());
        }
        gathered.extend_from_slice(&piece);
    }
    Ok(gathered.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn large_bodies_leave_room_for_ordinary_ones() {
        let memory = Memory::new(4 << 20);
        let mut large = memory.charge();
        assert_eq!(large.raise_to(3 << 20), Ok(()));
        assert_eq!(memory.charge().raise_to(ORDINARY + 1), Err(Refused::Overloaded));
        assert_eq!(memory.charge().raise_to(ORDINARY), Ok(()));
        drop(large);
        assert_eq!(memory.used.load(Ordering::Relaxed), 0);
    }
}
