//! Helpers that several of these test files share.

use std::ops::Range;
use std::time::Duration;

pub use waystation_e2e::assert_mentions;
use waystation_e2e::{Answer, Hub, Received, Receiver, numbered_noise};

pub const MIB: u64 = 1024 * 1024;

pub fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Posts each number as a message, in no fixed order.
pub async fn post_numbers(hub: &Hub, numbers: Range<usize>) {
    hub.sender().post_many(numbers.len(), |index| (numbers.start + index).to_string()).await;
}

/// A distinct body of 16 KiB.
pub fn bulky(number: usize) -> String {
    numbered_noise(number, 16_384)
}

/// Posts [`bulky`] bodies from 0 up until one is refused. Returns how many were accepted, and the refusal.
pub async fn fill(hub: &Hub) -> (usize, Answer) {
    for number in 0..1000 {
        let answer = hub.sender().post(bulky(number)).await;
        if answer.status != 202 {
            return (number, answer);
        }
    }
    panic!("nothing was refused");
}

/// The requests for one [`Receiver::destination`].
pub fn requests_to(receiver: &Receiver, name: &str) -> Vec<Received> {
    receiver.requests_where(|request| request.target[1..] == *name)
}

/// The destinations that got a message, in alphabetical order and joined by spaces.
pub async fn routed(receiver: &Receiver, answer: Answer) -> String {
    Vec::from_iter(receiver.destinations_of(&answer).await).join(" ")
}

/// Asserts that `later` came at least this long after `earlier`, give or take the rounding of clocks.
#[track_caller]
pub fn assert_apart(earlier: &Received, later: &Received, span: Duration) {
    let gap = later.at - earlier.at;
    assert!(gap + ms(20) >= span, "{} came after {gap:?}, before {span:?} had passed", later.target);
}

pub fn utf16(text: &str, bytes_of: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes_of).collect()
}
