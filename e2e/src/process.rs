//! A long-running child process.

use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

use crate::eventually;

const LOG_LINES_ON_FAILURE: usize = 40;

/// A child whose output goes to a log. Dropping it kills it and its children.
///
/// It stays in the test's process group, so Ctrl-C reaches it too.
pub struct Process {
    name: String,
    command: Command,
    child: Child,
    log: NamedTempFile,
    /// Children seen before a signal, which would otherwise be out of reach once their parent has died.
    descendants: Vec<Stat>,
}

impl Process {
    /// Starts the command. The name appears in the messages of a failed test.
    pub fn spawn(name: &str, mut command: Command) -> Self {
        let log = tempfile::Builder::new().prefix("waystation-log-").append(true).tempfile().expect("a log file");
        send_output_to(&log, &mut command);
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}"));
        Self { name: name.to_owned(), command, child, log, descendants: Vec::new() }
    }

    /// The name that it was started under.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its process id, which changes with each start.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The ids of its live children, and theirs.
    pub fn children(&self) -> Vec<u32> {
        descendants_of(self.pid()).iter().map(|stat| stat.pid).collect()
    }

    /// Whether a process with this id exists and has not exited.
    pub fn is_alive(pid: u32) -> bool {
        Stat::read(pid).is_some_and(|stat| !stat.exited)
    }

    /// All that it has written to stdout and stderr, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log.path()).unwrap_or_default()).into_owned()
    }

    /// `None` while it runs.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("the state of a child")
    }

    /// Whether it has not exited. A frozen process counts as running.
    pub fn is_running(&mut self) -> bool {
        self.exit_status().is_none()
    }

    /// Signals this process alone, if it still runs.
    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            self.descendants.extend(descendants_of(self.pid()));
            send(self.pid(), signal);
        }
    }

    /// Suspends it with SIGSTOP.
    pub fn freeze(&mut self) {
        self.signal(Signal::SIGSTOP);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&mut self) {
        self.signal(Signal::SIGCONT);
    }

    /// Kills it and its children at once.
    pub fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        for seen in self.descendants.drain(..) {
            // The start time tells the process that we saw from a later one with its id.
            if Stat::read(seen.pid).is_some_and(|now| now.started == seen.started) {
                send(seen.pid, Signal::SIGKILL);
            }
        }
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    pub async fn stop(&mut self) -> ExitStatus {
        self.signal(Signal::SIGTERM);
        self.exited().await
    }

    /// Waits until it exits.
    pub async fn exited(&mut self) -> ExitStatus {
        eventually(&format!("{} exits", self.name), async || self.exit_status()).await
    }

    /// Starts it again with the same command, after killing it if it still runs.
    pub fn restart(&mut self) {
        if self.is_running() {
            self.kill();
        }
        self.child = self.command.spawn().unwrap_or_else(|error| panic!("cannot restart {}: {error}", self.name));
    }

    /// Like [`Self::restart`], but this start and the later ones run another program with the same arguments.
    pub fn restart_with(&mut self, program: &Path) {
        let mut command = Command::new(program);
        command.args(self.command.get_args());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(folder) = self.command.get_current_dir() {
            command.current_dir(folder);
        }
        send_output_to(&self.log, &mut command);
        self.command = command;
        self.restart();
    }

    /// Adds arguments for the next start.
    pub fn add_args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        self.command.args(args);
    }

    /// Resident memory, in bytes.
    pub fn rss(&self) -> u64 {
        self.status_field("VmRSS:") * 1024
    }

    /// The most resident memory it has had, in bytes.
    pub fn peak_rss(&self) -> u64 {
        self.status_field("VmHWM:") * 1024
    }

    /// Resident memory that no file backs, in bytes: the heap and the stacks, without the program's own code.
    pub fn anonymous_rss(&self) -> u64 {
        self.status_field("RssAnon:") * 1024
    }

    /// How many file descriptors it has open.
    pub fn open_files(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.pid())).expect("a running process").count()
    }

    /// User and system time so far.
    pub fn cpu_time(&self) -> std::time::Duration {
        std::time::Duration::from_millis(Stat::read(self.pid()).expect("a running process").cpu_ticks * 10)
    }

    fn status_field(&self, name: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap_or_default();
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok());
        value.unwrap_or_else(|| panic!("{} is not running", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let state = self.child.try_wait().ok().flatten().map_or("running".to_owned(), |status| status.to_string());
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!("---- the end of the log of {} ({state}) ----", self.name);
            for line in &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..] {
                eprintln!("{line:.600}");
            }
        }
    }
}

fn send_output_to(log: &NamedTempFile, command: &mut Command) {
    let sink = || log.as_file().try_clone().expect("a handle on the log");
    command.stdin(Stdio::null()).stdout(sink()).stderr(sink());
}

fn send(pid: u32, signal: Signal) {
    // The process may have exited meanwhile, and then it needs no signal.
    let _ = kill(Pid::from_raw(pid.cast_signed()), signal);
}

/// What `/proc/PID/stat` says of a process.
#[derive(Clone, Copy)]
struct Stat {
    pid: u32,
    parent: u32,
    exited: bool,
    cpu_ticks: u64,
    started: u64,
}

impl Stat {
    fn read(pid: u32) -> Option<Self> {
        let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields: Vec<&str> = text.rsplit_once(')')?.1.split_whitespace().collect();
        let number = |index: usize| fields.get(index)?.parse::<u64>().ok();
        // The fields are counted from the one after the program's name. The manual page proc_pid_stat(5) lists them.
        Some(Self {
            pid,
            parent: number(1)?.try_into().ok()?,
            exited: matches!(*fields.first()?, "Z" | "X"),
            cpu_ticks: number(11)? + number(12)?,
            started: number(19)?,
        })
    }
}

fn descendants_of(pid: u32) -> Vec<Stat> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let all: Vec<Stat> = entries.filter_map(|entry| Stat::read(entry.file_name().to_str()?.parse().ok()?)).collect();
    let mut found = Vec::new();
    let mut parents = vec![pid];
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|stat| stat.parent == parent && !stat.exited) {
            parents.push(child.pid);
            found.push(*child);
        }
    }
    found
}
