//! wrk, posting JSON from one thread over 128 connections.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use tempfile::NamedTempFile;
use waystation_e2e::{Process, Signal, tool};

use crate::orders::orders;

pub const CONNECTIONS: u64 = 128;
pub const KEY_HEADER: &str = "X-Key";

/// What is posted.
#[derive(Clone, Copy)]
pub struct Posts {
    pub bytes: usize,
    pub keys: Keys,
}

/// The keys that the posts have in a header.
#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// One of 100 ordering keys, in turn.
    Ordering,
    /// A new idempotency key on each.
    Idempotency,
}

impl Posts {
    pub const SMALL: Self = Self::of(1024);

    pub const fn of(bytes: usize) -> Self {
        Self { bytes, keys: Keys::None }
    }
}

/// Posts the bodies in turn. Each request is formatted once, to keep wrk's share of the CPU small.
fn script(bodies: &[String], keys: Keys) -> String {
    let bodies = Vec::from_iter(bodies.iter().map(|body| format!("[==[{body}]==]"))).join(",");
    let (header, request) = match keys {
        Keys::None => (String::new(), "post"),
        Keys::Ordering => (format!(r#"wrk.headers["{KEY_HEADER}"] = "key-" .. number % 100"#), "post"),
        Keys::Idempotency => (String::new(), r#"line .. "Idempotency-Key: " .. sent .. post:sub(#line - 1)"#),
    };
    format!(
        r#"wrk.method = "POST"
        wrk.headers["Content-Type"] = "application/json"
        local posts, sent, line = {{{bodies}}}, 0, "POST / HTTP/1.1\r\n"
        function init()
            for number, body in ipairs(posts) do
                {header}
                posts[number] = wrk.format(nil, nil, nil, body)
            end
        end
        function request()
            sent = sent + 1
            local post = posts[sent % #posts + 1]
            return {request}
        end
        function done(summary)
            io.write(string.format("answers %d %d %d\n", summary.requests, summary.errors.status, summary.duration))
        end"#
    )
}

/// When wrk stops, up to [`CONNECTIONS`] more posts are under way, which it counts as neither.
pub struct Answers {
    pub accepted: u64,
    pub refused: u64,
    pub took: Duration,
}

pub struct Wrk {
    process: Process,
    seconds: u64,
    _script: NamedTempFile,
}

impl Wrk {
    pub fn start(target: SocketAddr, posts: Posts, seconds: u64) -> Self {
        Self::with_script(target, &script(&orders(posts.bytes), posts.keys), CONNECTIONS, seconds)
    }

    /// Posts these bodies in turn.
    pub fn in_turn(target: SocketAddr, bodies: &[String], connections: u64, seconds: u64) -> Self {
        Self::with_script(target, &script(bodies, Keys::None), connections, seconds)
    }

    fn with_script(target: SocketAddr, text: &str, connections: u64, seconds: u64) -> Self {
        let script = NamedTempFile::new().expect("a temporary file");
        std::fs::write(&script, text).expect("the script is written");
        let mut command = Command::new(tool("wrk"));
        command.args(["-t1", &format!("-c{connections}"), &format!("-d{seconds}s"), "--timeout=30s", "-s"]);
        command.arg(script.path()).arg(format!("http://{target}/"));
        Self { process: Process::spawn("wrk", command), seconds, _script: script }
    }

    pub fn is_running(&mut self) -> bool {
        self.process.is_running()
    }

    /// Lets it run its time.
    pub async fn finish(self) -> Answers {
        tokio::time::sleep(Duration::from_secs(self.seconds)).await;
        self.answers().await
    }

    pub async fn interrupt(mut self) -> Answers {
        self.process.signal(Signal::SIGINT);
        self.answers().await
    }

    async fn answers(mut self) -> Answers {
        self.process.exited().await;
        let log = self.process.log();
        let counts = log.lines().find_map(|line| {
            let numbers = line.strip_prefix("answers ")?.split(' ').map(|number| number.parse().ok());
            <[u64; 3]>::try_from(numbers.collect::<Option<Vec<u64>>>()?).ok()
        });
        let [all, refused, micros] = counts.unwrap_or_else(|| panic!("wrk printed no counts: {log}"));
        Answers { accepted: all - refused, refused, took: Duration::from_micros(micros) }
    }
}
