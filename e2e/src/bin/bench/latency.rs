//! The time to delivery at a steady 1,000 messages a second through three synced NATS nodes, on one clock outside the hub.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::json;
use waystation_e2e::{Receiver, Reply, Sender, destination, eventually};

use crate::orders::orders;
use crate::rig::{Cpu, Memory, Rig};
use crate::statistics::percentile;
use crate::wrk::{CONNECTIONS, Posts};

pub const RATE: usize = 1000;
/// The first second opens the connections, and is not counted.
const WARM_UP: usize = RATE;

/// Milliseconds from the start of the POST, so the time that ingest takes to accept is included.
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    /// From the 202 instead.
    pub p99_after_answer: f64,
    pub cpu: Cpu,
    pub memory: Memory,
}

struct Post {
    number: usize,
    began: Instant,
    answered: Instant,
}

pub async fn measure(seconds: u64) -> Latency {
    let count = WARM_UP + RATE * seconds as usize;
    let arrivals = Arc::new(Mutex::new(vec![None; count]));
    let noted = arrivals.clone();
    let receiver = Receiver::answering(move |request| {
        let number: usize = request.header("x-number").and_then(|number| number.parse().ok()).expect("a number");
        noted.lock()[number].get_or_insert(request.at);
        Reply::ok()
    })
    .await;
    receiver.stop_recording();
    let bodies = orders(Posts::SMALL.bytes);
    let rig = Rig::start(3, &[destination("first", json!({"url": receiver.url()}))]).await;

    let before = Cpu::read(Some(&rig.hub), None, None);
    let start = Instant::now() + Duration::from_millis(100);
    let turns = |first| (first..count).step_by(CONNECTIONS as usize);
    let connections = (0..CONNECTIONS as usize).map(|first| post(rig.hub.sender(), &bodies, start, turns(first)));
    let mut posts: Vec<Post> = futures::future::join_all(connections).await.into_iter().flatten().collect();
    posts.retain(|post| post.number >= WARM_UP);
    let arrived = async || arrivals.lock().iter().copied().collect::<Option<Vec<Instant>>>();
    let arrivals = eventually("every message is delivered", arrived).await;

    let since = |from: fn(&Post) -> Instant, percent| {
        let waits = posts.iter().map(|post| arrivals[post.number].saturating_duration_since(from(post)));
        percentile(waits.map(|wait| wait.as_secs_f64() * 1e3), percent).expect("some messages")
    };
    Latency {
        p50: since(|post| post.began, 50),
        p99: since(|post| post.began, 99),
        p99_after_answer: since(|post| post.answered, 99),
        cpu: Cpu::read(Some(&rig.hub), None, None).per(count as f64, before),
        memory: rig.memory(),
    }
}

/// Posts these messages on one connection, each at its time.
async fn post(sender: &Sender, bodies: &[String], start: Instant, numbers: impl Iterator<Item = usize>) -> Vec<Post> {
    let mut connection = sender.connect().await;
    let mut posts: Vec<Post> = Vec::new();
    for number in numbers {
        let due = start + Duration::from_secs(1) * number as u32 / RATE as u32;
        let body = &bodies[number % bodies.len()];
        let head =
            format!("POST / HTTP/1.1\r\nHost: hub\r\nX-Number: {number}\r\nContent-Length: {}\r\n\r\n", body.len());
        tokio::time::sleep_until(due.into()).await;
        // If a slow answer held this post back, that wait counts too.
        let began = if posts.last().is_some_and(|last| last.answered > due) { due } else { Instant::now() };
        connection.write(head + body).await;
        let status = connection.answer().await.map(|answer| answer.status);
        assert_eq!(status, Some(202), "the answer to message {number}");
        posts.push(Post { number, began, answered: Instant::now() });
    }
    posts
}

impl fmt::Display for Latency {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { p50, p99, p99_after_answer, memory, .. } = self;
        write!(out, "p50 {p50:.2} ms, p99 {p99:.2} ms ({p99_after_answer:.2} ms from the 202); {memory}")
    }
}
