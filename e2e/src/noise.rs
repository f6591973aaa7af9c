//! Bodies that take as much room in a queue as they are long.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// It is longer than zstd looks back, so neither a long body nor a pack shrinks by repeating it.
const PERIOD: usize = 1_048_573;

/// Printable characters that JSON need not escape. There are too many of them for a quarter to be saved.
static NOISE: LazyLock<String> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.char('#'..='~')).filter(|&letter| letter != '\\').take(PERIOD).collect()
});

/// A text of this many bytes that the hub does not compress. Each call gives another.
pub fn noise(bytes: usize) -> String {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    numbered_noise(CALLS.fetch_add(1, Ordering::Relaxed), bytes)
}

/// Like [`noise`], but the same number gives the same text.
pub fn numbered_noise(number: usize, bytes: usize) -> String {
    let mut start = number * bytes % PERIOD;
    let mut text = String::with_capacity(bytes);
    while text.len() < bytes {
        text += &NOISE[start..PERIOD.min(start + bytes - text.len())];
        start = 0;
    }
    text
}
