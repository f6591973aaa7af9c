//! Any sender can connect: the providers' schemes, each sender's own settings, proxies, HTTP/2 and real clients.
#![cfg(test)]

mod clients;
mod connections;
mod http2;
mod jwt;
mod providers;
mod public_keys;
mod secrets_in_bodies;
mod settings;
mod support;
