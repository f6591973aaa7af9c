//! Bodies that follow from a seed and a message's number, so that none has to be kept.

const NOISE: usize = 64 * 1024;
const LARGE: usize = 8 * 1024;

pub struct Bodies {
    noise: Vec<u8>,
}

impl Bodies {
    pub fn new(seed: u64) -> Self {
        let mut noise = vec![0; NOISE + LARGE];
        fastrand::Rng::with_seed(seed).fill(&mut noise);
        // The first half has 16 different bytes, so records of it are compressed.
        noise[..NOISE / 2].iter_mut().for_each(|byte| *byte = b'a' + *byte % 16);
        Self { noise }
    }

    /// The number, then arbitrary bytes: up to 512 of them, or 8 KiB.
    pub fn of(&self, number: usize, large: bool) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(number as u64);
        // A large body is meant to fill a queue.
        let start = random.usize(if large { NOISE / 2..NOISE } else { 0..NOISE });
        let length = if large { LARGE } else { random.usize(1..=512) };
        [format!("{number}:").as_bytes(), &self.noise[start..start + length]].concat()
    }
}

/// A body as one line of text that starts in the same way.
pub fn as_line(body: &[u8]) -> Vec<u8> {
    body.escape_ascii().collect()
}

/// The number at the start of a body. One that has lost it gets a number that no message has.
pub fn number_of(body: &[u8]) -> usize {
    let digits = body.split(|byte| *byte == b':').next().unwrap_or_default();
    String::from_utf8_lossy(digits).parse().unwrap_or(usize::MAX)
}
