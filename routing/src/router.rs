//! Which destinations get a message, and under which ordering key.

mod body;
mod document;
mod expression;
mod fields;
mod filter;
mod guid;
mod json;
mod source;
mod xml;

use std::collections::HashMap;
use std::sync::Arc;

use ring::digest::{Context, SHA256};

pub use fields::{Fields, Request};
pub(crate) use filter::Filter;
pub use filter::Verdict;
pub(crate) use guid::canonical;
pub(crate) use source::Source;
pub(crate) use xml::resolve_reference;

use crate::config::{DestinationConfig, Settings};
use fields::Plan;

/// The routing table for one config.
pub struct Router {
    destinations: Vec<Arc<DestinationConfig>>,
    plan: Plan,
    /// Destinations that include only named companies, by company.
    by_company: HashMap<String, Vec<usize>>,
    /// All the others.
    unindexed: Vec<usize>,
}

/// Positions are in the list that the router was made from.
#[derive(Debug, Default, PartialEq)]
pub struct Routing {
    pub matches: Vec<Match>,
    /// Destinations with an expression that failed on this message.
    pub errors: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub struct Match {
    pub destination: usize,
    /// A hash of the ordering key, if the destination is ordered. It is stored, so its recipe must never change.
    pub key: Option<u128>,
}

impl Router {
    pub fn new(settings: &Settings, destinations: Vec<Arc<DestinationConfig>>) -> Self {
        let (mut by_company, mut unindexed) = (HashMap::<String, Vec<usize>>::new(), Vec::new());
        for (position, destination) in destinations.iter().enumerate() {
            match destination.filter.companies() {
                Some(companies) => companies.for_each(|id| by_company.entry(id.into()).or_default().push(position)),
                None => unindexed.push(position),
            }
        }
        Self { plan: Plan::new(settings, &destinations), destinations, by_company, unindexed }
    }

    /// A view of a request that parses the body on first need, and only once.
    pub fn fields<'a>(&'a self, request: Request<'a>) -> Fields<'a> {
        Fields::new(request, &self.plan)
    }

    /// Whether routing this body could take long enough to hold up other work on the same thread.
    pub fn is_costly(&self, request: &Request<'_>) -> bool {
        self.plan.reads_body && (request.body.len() > 16 * 1024 || body::may_be_compressed(request))
    }

    pub fn route(&self, fields: &Fields<'_>) -> Routing {
        let mut routing = Routing::default();
        for &position in self.unindexed.iter().chain(self.candidates(fields)) {
            let destination = &self.destinations[position];
            let verdict = destination.filter.judge(fields);
            if !verdict.errors.is_empty() {
                routing.errors.push(position);
            }
            if verdict.matches() {
                routing.matches.push(Match { destination: position, key: ordering_key(destination, fields) });
            }
        }
        routing
    }

    /// The verdict of every destination's filter, in order.
    pub fn explain(&self, fields: &Fields<'_>) -> Vec<Verdict> {
        self.destinations.iter().map(|destination| destination.filter.judge(fields)).collect()
    }

    fn candidates(&self, fields: &Fields<'_>) -> &[usize] {
        if self.by_company.is_empty() {
            return &[];
        }
        fields.company().and_then(|company| self.by_company.get(company)).map_or(&[], Vec::as_slice)
    }
}

fn ordering_key(destination: &DestinationConfig, fields: &Fields<'_>) -> Option<u128> {
    let sources = &destination.ordering.as_ref()?.key;
    let mut hash = Context::new(&SHA256);
    // Non-durable copies get keys of their own, so that a backlog from durable days cannot hold them up.
    hash.update(&[destination.durable.into()]);
    for source in sources {
        let value = fields.value(source).unwrap_or_default();
        hash.update(&(value.len() as u64).to_be_bytes());
        hash.update(value.as_bytes());
    }
    hash.finish().as_ref().first_chunk().copied().map(u128::from_be_bytes)
}

#[cfg(test)]
mod tests;
