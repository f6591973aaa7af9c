//! Messages as they are stored: the envelope, a destination's queues, fan-out and the streams' layout.

pub(crate) mod browse;
pub(crate) mod envelope;
pub(crate) mod fanout;
pub(crate) mod handle;
pub(crate) mod layout;
pub(crate) mod queues;
