//! Field sources, filters and CEL expressions. This crate has no Kubernetes types and does no I/O.
