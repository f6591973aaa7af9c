//! Opaque names for stored messages, so that a scheduler need not know sequences, receipts and subjects.
