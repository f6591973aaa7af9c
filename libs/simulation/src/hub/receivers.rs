//! How deliveries are answered.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::sleep;
use waystation_dispatcher::StandIn;

use super::audit::{CopyId, number_in};
use super::pod::PodName;

/// A receiver's answer, and how long it takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub after: Duration,
}

impl Reply {
    pub(crate) const OK: Self = Self::status(200);
    pub(crate) const REJECTED: Self = Self::status(500);
    pub(crate) const OFFLINE: Self = Self::status(503);
    /// The request is given up before this comes.
    pub(crate) const NEVER: Self = Self { after: Duration::from_hours(24), ..Self::OFFLINE };

    const fn status(status: u16) -> Self {
        Self { status, after: Duration::ZERO }
    }
}

/// A request that has reached a receiver.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    pub copy: CopyId,
    /// How many requests for this copy have come before.
    pub earlier: u32,
}

/// A request, with its sender and its answer.
pub(super) struct Exchange {
    pub copy: CopyId,
    pub from: PodName,
    pub is_success: bool,
}

struct State {
    script: Box<dyn Fn(Request) -> Reply + Send>,
    requests: BTreeMap<CopyId, u32>,
    unaudited: Vec<Exchange>,
}

/// The receivers of all destinations. Each destination's URL has its letter as its path.
#[derive(Clone)]
pub(crate) struct Receivers(Arc<Mutex<State>>);

impl Receivers {
    pub(super) fn new() -> Self {
        let state = State { script: Box::new(|_| Reply::OK), requests: BTreeMap::new(), unaudited: Vec::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    /// Has `script` answer from now on.
    pub(crate) fn answer(&self, script: impl Fn(Request) -> Reply + Send + 'static) {
        self.0.lock().script = Box::new(script);
    }

    /// How many requests have come, whatever their answers.
    pub(crate) fn requests(&self) -> usize {
        self.0.lock().requests.values().sum::<u32>() as usize
    }

    pub(super) fn take_exchanges(&self) -> Vec<Exchange> {
        std::mem::take(&mut self.0.lock().unaudited)
    }

    /// The receivers, as one pod reaches them.
    pub(super) fn reached_by(&self, from: PodName) -> StandIn {
        let receivers = self.clone();
        Arc::new(move |url, body| {
            let copy = CopyId { destination: url.path().chars().next_back().unwrap(), number: number_in(&body) };
            let mut state = receivers.0.lock();
            let requests = state.requests.entry(copy).or_default();
            let earlier = std::mem::replace(requests, *requests + 1);
            let reply = (state.script)(Request { copy, earlier });
            state.unaudited.push(Exchange { copy, from, is_success: reply.status == 200 });
            Box::pin(async move {
                sleep(reply.after).await;
                StatusCode::from_u16(reply.status).unwrap()
            })
        })
    }
}
