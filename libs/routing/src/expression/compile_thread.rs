//! The one thread on which expressions are parsed.
//!
//! The `cel` crate's parser needs more stack than other threads have. A panic in it must also not take other
//! destinations down.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, PoisonError};
use std::{io, thread};

use super::parse::CompileError;

/// The parser recurses deeply before it gives up on an expression. Only the pages that it touches are used.
const STACK_BYTES: usize = 256 << 20;

type Job = Box<dyn FnOnce() + Send>;

/// The thread's queue, once the thread has been started.
static JOBS: Mutex<Option<Sender<Job>>> = Mutex::new(None);

/// Runs `work` on the thread, and blocks until it is done. `work` must not call this function.
pub(super) fn run<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, CompileError> {
    let (reply, result) = channel();
    let job = Box::new(move || _ = reply.send(work()));
    // A job that is lost or panics drops `reply`, which ends the wait.
    _ = jobs().map_err(CompileError::NoThread)?.send(job);
    result.recv().or(Err(CompileError::ParserPanicked))
}

/// Starts the thread at the first call. If that fails, the next call tries again.
fn jobs() -> io::Result<Sender<Job>> {
    let mut started = JOBS.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(jobs) = &*started {
        return Ok(jobs.clone());
    }
    let (jobs, queue) = channel::<Job>();
    thread::Builder::new().name("compile".into()).stack_size(STACK_BYTES).spawn(move || {
        for job in queue {
            _ = catch_unwind(AssertUnwindSafe(job));
        }
    })?;
    Ok(started.insert(jobs).clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_thread_does_all_the_work_and_outlives_a_panic() {
        let first = run(|| thread::current().id()).unwrap();
        assert_ne!(first, thread::current().id());

        assert!(matches!(run(|| panic!("the parser fails")), Err(CompileError::ParserPanicked)));

        assert_eq!(run(|| thread::current().id()).unwrap(), first);
    }
}
