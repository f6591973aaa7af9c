//! Undoing a body's compression, within a limit.

use std::borrow::Cow;
use std::io::{self, Read};

use brotli_decompressor::{BrotliDecoderParameter, Decompressor};
use encoding_rs::Encoding;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use ruzstd::decoding::StreamingDecoder;

use super::Unreadable;
use super::limits::MAX_INFLATED_BYTES;

const BROTLI_BUFFER_BYTES: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Compression {
    Gzip,
    Zlib,
    /// Deflate without zlib's wrapper, as .NET writes it.
    Deflate,
    Zstd,
    Brotli,
}

/// Whether reading the body starts with an attempt to inflate it.
pub(super) fn may_be_compressed(headers: &HeaderMap, body: &[u8]) -> bool {
    Compression::by_signature(body).is_some() || headers.contains_key(CONTENT_ENCODING)
}

/// The body without its compression. A signature comes before `Content-Encoding`, which many senders leave out.
pub(super) fn inflate<'a>(headers: &HeaderMap, body: &'a [u8]) -> Result<Cow<'a, [u8]>, Unreadable> {
    if body.is_empty() {
        return Ok(body.into());
    }
    let by_signature = Compression::by_signature(body);
    let declared = Compression::declared(headers)?;
    for compression in by_signature.into_iter().chain(declared.filter(|_| declared != by_signature)) {
        let mut bytes = Vec::new();
        let outcome = compression.read(body, &mut bytes, MAX_INFLATED_BYTES);
        if bytes.len() > MAX_INFLATED_BYTES {
            return Err(Unreadable::TooLarge);
        }
        if outcome.is_ok() {
            return Ok(bytes.into());
        }
    }
    // zlib's signature is the letter `x`, with which any text may start.
    let broken = declared.or(by_signature.filter(|compression| *compression != Compression::Zlib));
    broken.map_or(Ok(body.into()), |broken| Err(Unreadable::BrokenCompression(broken.name())))
}

/// As much as can be had of a body that may be cut short, up to about `limit` bytes.
pub(super) fn inflate_start<'a>(headers: &HeaderMap, body: &'a [u8], limit: usize) -> Cow<'a, [u8]> {
    let Ok(Some(declared)) = Compression::declared(headers) else { return body.into() };
    let mut bytes = Vec::new();
    _ = Compression::by_signature(body).unwrap_or(declared).read(body, &mut bytes, limit);
    if bytes.is_empty() { body.into() } else { bytes.into() }
}

impl Compression {
    fn by_signature(body: &[u8]) -> Option<Self> {
        match body {
            [0x1f, 0x8b, 0x08, ..] => Some(Self::Gzip),
            [0x78, ..] => Some(Self::Zlib),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Some(Self::Zstd),
            _ => None,
        }
    }

    fn declared(headers: &HeaderMap) -> Result<Option<Self>, Unreadable> {
        let mut declared = None;
        let values = headers.get_all(CONTENT_ENCODING).iter();
        for name in values.flat_map(|value| value.as_bytes().split(|byte| *byte == b',')) {
            let compression = match &name.trim_ascii().to_ascii_lowercase()[..] {
                b"gzip" | b"x-gzip" => Self::Gzip,
                b"deflate" => Self::Deflate,
                b"zstd" => Self::Zstd,
                b"br" => Self::Brotli,
                b"" | b"identity" | b"none" => continue,
                // Some senders name their charset here.
                label if Encoding::for_label(label).is_some() => continue,
                _ => return Err(Unreadable::UnknownCompression),
            };
            if declared.replace(compression).is_some() {
                return Err(Unreadable::UnknownCompression);
            }
        }
        Ok(declared)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zlib | Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::Brotli => "Brotli",
        }
    }

    fn read(self, body: &[u8], bytes: &mut Vec<u8>, limit: usize) -> io::Result<()> {
        match self {
            Self::Gzip => read_to_limit(MultiGzDecoder::new(body), bytes, limit),
            Self::Zlib => read_to_limit(ZlibDecoder::new(body), bytes, limit),
            Self::Deflate => read_to_limit(DeflateDecoder::new(body), bytes, limit),
            Self::Zstd => read_zstd(body, bytes, limit),
            Self::Brotli => {
                let mut decoder = Decompressor::new(body, BROTLI_BUFFER_BYTES);
                // This extension would let a few bytes ask for a window of 1 GiB.
                decoder.set_parameter(BrotliDecoderParameter::BROTLI_DECODER_PARAM_LARGE_WINDOW, 0);
                read_to_limit(decoder, bytes, limit)
            }
        }
    }
}

/// Reads every frame. The decoder stops after one, and leaves the checksum to its caller.
fn read_zstd(mut body: &[u8], bytes: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    while !body.is_empty() && bytes.len() <= limit {
        let frame = StreamingDecoder::new_with_max_window_size(&mut body, MAX_INFLATED_BYTES as u64);
        let mut frame = frame.map_err(io::Error::other)?;
        read_to_limit(&mut frame, bytes, limit)?;
        let given = frame.decoder.get_checksum_from_data();
        if given.is_some() && given != frame.decoder.get_calculated_checksum() {
            return Err(io::ErrorKind::InvalidData.into());
        }
    }
    Ok(())
}

/// Adds to `bytes`, and stops one byte past the limit.
fn read_to_limit(decoder: impl Read, bytes: &mut Vec<u8>, limit: usize) -> io::Result<()> {
    let room = limit + 1 - bytes.len();
    decoder.take(room as u64).read_to_end(bytes).map(drop)
}
