//! Reads the start of a block in S2, the extension of Snappy with which NATS compresses large entries of a Raft log.

use bytes::Buf;

use super::snapshot::take_varint;

/// The first `limit` bytes that a block stands for, or all of them if there are fewer.
pub(super) fn decompress_start(mut block: &[u8], limit: usize) -> Option<Vec<u8>> {
    let wanted = limit.min(take_varint(&mut block)?.try_into().ok()?);
    let mut output = Vec::new();
    let mut distance = 0;
    while output.len() < wanted {
        let tag = usize::from(block.try_get_u8().ok()?);
        let field = tag >> 2;
        let length = match tag & 0b11 {
            0 => {
                let length = 1 + if field < 60 { field } else { take_number(&mut block, field - 59)? };
                output.extend(block.split_off(..length.min(wanted - output.len()))?);
                continue;
            }
            1 => {
                let near = (field >> 3) << 8 | take_number(&mut block, 1)?;
                // A distance of 0 repeats the last one, and allows longer copies.
                if near == 0 {
                    take_repeat_length(&mut block, field)?
                } else {
                    distance = near;
                    4 + (field & 0b111)
                }
            }
            kind => {
                distance = take_number(&mut block, if kind == 2 { 2 } else { 4 })?;
                1 + field
            }
        };
        for _ in 0..length.min(wanted - output.len()) {
            output.push(*output.get(output.len().checked_sub(distance)?)?);
        }
    }
    Some(output)
}

fn take_repeat_length(block: &mut &[u8], field: usize) -> Option<usize> {
    let beyond_four = match field {
        5 => 4 + take_number(block, 1)?,
        6 => (1 << 8) + take_number(block, 2)?,
        7 => (1 << 16) + take_number(block, 3)?,
        short => short,
    };
    Some(4 + beyond_four)
}

fn take_number(block: &mut &[u8], bytes: usize) -> Option<usize> {
    block.try_get_uint_le(bytes).ok()?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use ring::digest::{SHA256, digest};

    use super::*;

    #[test]
    fn literals_copies_and_repeats_are_read_up_to_the_limit() {
        // "abc", 4 bytes from 3 back, "-", 2 bytes from 2 back, and a repeat of 9 bytes.
        let block = [19, 2 << 2, b'a', b'b', b'c', 1, 3, 0, b'-', 1 << 2 | 2, 2, 0, 5 << 2 | 1, 0, 1];
        let whole = b"abcabca-a-a-a-a-a-a";
        for limit in 0..25 {
            assert_eq!(decompress_start(&block, limit).unwrap(), whole[..limit.min(whole.len())]);
        }
        for cut in 0..block.len() {
            assert_eq!(decompress_start(&block[..cut], 25), None, "cut at {cut}");
        }
    }

    #[test]
    fn noise_never_gives_more_than_the_limit() {
        for seed in 0..5000_u16 {
            let output = decompress_start(digest(&SHA256, &seed.to_le_bytes()).as_ref(), 20);
            assert!(output.is_none_or(|output| output.len() <= 20), "noise {seed}");
        }
    }
}
