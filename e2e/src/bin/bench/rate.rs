//! What one round of load has shown.

use std::fmt;

use crate::rig::{Cpu, Memory};

pub struct Throughput {
    pub rate: f64,
    /// For each message, however many copies it has.
    pub cpu: Cpu,
    pub memory: Option<Memory>,
    pub refused: u64,
}

impl fmt::Display for Throughput {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.0} a second, {} refused; µs a message: {}", self.rate, self.refused, self.cpu)?;
        self.memory.map_or(Ok(()), |memory| write!(out, "; {memory}"))
    }
}
