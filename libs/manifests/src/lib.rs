//! The file formats that resources are read from and written to. Nothing here does I/O.
//!
//! - [`parse`] reads YAML and JSON manifests.
//! - [`to_yaml`] writes them.
//! - [`data_hub`] converts a Data Hub's `Dispatch.config`.

pub mod data_hub;
mod kubectl;
mod read;
mod write;

pub use read::{Content, Manifest, line_of, parse};
pub use write::to_yaml;
