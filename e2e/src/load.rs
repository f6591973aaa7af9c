//! A steady stream of numbered messages.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use http::Method;

use crate::Sender;

const LANES: usize = 4;
const PACE: Duration = Duration::from_millis(40);

/// What became of the messages that [`under_load`] posted.
#[derive(Default)]
pub struct Sent {
    /// The bodies answered with 202.
    pub accepted: Vec<String>,
    /// The status of each answer that was not a 202.
    pub refused: Vec<u16>,
    /// Requests that got no answer.
    pub broken: Vec<String>,
}

/// Posts for as long as `work` runs. Half the lanes keep their connection, and half open one for each message.
pub async fn under_load(sender: &Sender, work: impl Future<Output = ()>) -> Sent {
    let done = Cell::new(false);
    let sent = RefCell::new(Sent::default());
    let lane = async |lane: usize| {
        let sender = Sender::new(sender.address());
        let headers: &[_] = if lane.is_multiple_of(2) { &[] } else { &[("connection", "close")] };
        for number in (0..).take_while(|_| !done.get()) {
            let body = format!("{lane}-{number}");
            match sender.request(Method::POST, "/", headers, body.clone()).await {
                Ok(answer) if answer.status == 202 => sent.borrow_mut().accepted.push(body),
                Ok(answer) => sent.borrow_mut().refused.push(answer.status),
                Err(error) => sent.borrow_mut().broken.push(format!("{error:?}")),
            }
            tokio::time::sleep(PACE).await;
        }
    };
    tokio::join!(futures::future::join_all((0..LANES).map(&lane)), async {
        work.await;
        done.set(true);
    });
    sent.take()
}
