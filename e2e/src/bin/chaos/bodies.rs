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
        Self { noise }
    }

    /// The number, then arbitrary bytes: up to 512 of them, or 8 KiB.
    pub fn of(&self, number: usize, large: bool) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(number as u64);
        let start = random.usize(..NOISE);
        let length = if large { LARGE } else { random.usize(1..=512) };
        [format!("{number}:").as_bytes(), &self.noise[start..start + length]].concat()
    }
}
