//! The harness behind the black-box tests, the demo, the fault suite and the benchmark.
//!
//! It knows the product only as a binary. A [`Hub`] runs that binary on real parts ([`Nats`], [`Kubernetes`]), a
//! [`Sender`] posts to it, and a [`Receiver`] plays a destination. Whatever it starts stops when dropped. A step that
//! fails panics, and each [`Process`] then prints the end of its log.

mod address;
mod browser;
mod certificates;
mod command;
pub mod data_hub;
mod disk;
mod hub;
mod hub_builder;
#[cfg(test)]
mod import_circles;
mod issuer_key;
mod jetstream;
mod kubernetes;
mod launcher;
mod link;
mod load;
mod manifests;
mod manual;
mod metrics;
mod namespace;
mod nats;
mod nats_repair;
mod nats_store;
mod nginx;
mod noise;
mod process;
mod receiver;
mod reply;
mod sender;
mod service;
mod sigv4;
mod text;
mod tools;
mod trouble;
mod volatile_disk;
mod wait;

pub use address::free_address;
pub use browser::{Browser, console_address};
pub use certificates::{Authority, Identity};
pub use command::{Output, as_root, cli, output, output_with_input};
pub use disk::SmallDisk;
pub use hub::Hub;
pub use hub_builder::HubBuilder;
pub use issuer_key::IssuerKey;
pub use jetstream::JetStream;
pub use kubernetes::Kubernetes;
pub use launcher::EAGER_ALLOCATOR;
pub use link::Link;
pub use load::{Sent, under_load};
pub use manifests::{destination, elastic_settings, from_yaml, merge, secret, settings, tenant, to_yaml};
pub use manual::documented;
pub use metrics::Metrics;
pub use namespace::Namespace;
pub use nats::{Nats, NatsOptions};
pub use nats_repair::repair_store;
pub use nats_store::{Filler, newest_block, stream_files};
pub use nginx::start_nginx;
pub use nix::sys::signal::Signal;
pub use noise::{noise, numbered_noise};
pub use process::Process;
pub use receiver::{Received, Receiver};
pub use reply::Reply;
pub use sender::{Answer, RawConnection, Sender, http_client};
pub use service::Service;
pub use sigv4::assert_signed_for_aws;
pub use text::assert_mentions;
pub use tools::{first_release, optimised_release, released_chart, released_waystation, repository, tool, waystation};
pub use volatile_disk::VolatileDisk;
pub use wait::{Outcome, PATIENCE, eventually, eventually_within, throughout};
