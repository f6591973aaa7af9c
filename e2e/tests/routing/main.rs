//! What expressions see and what they may cost, through the running binary.
#![cfg(test)]

mod cost;
mod expressions;
mod route_tests;
mod sources;
mod tenants;
mod undecided;
