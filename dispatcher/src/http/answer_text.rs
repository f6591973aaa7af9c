//! An answer's body as text, without holding up the pod's other work.

use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use tokio::sync::Semaphore;
use waystation_routing::answer_text;

/// Brotli and zstd fill a window of many megabytes before they give out a byte. So they run off the runtime's thread,
/// one answer at a time.
static INFLATING: Semaphore = Semaphore::const_new(1);

/// A body that is not in the `Content-Encoding` that it names, or is in one that the hub does not know.
#[derive(Debug, thiserror::Error)]
#[error("its Content-Encoding is not gzip, deflate, br or zstd, or its bytes are not in that encoding")]
pub(super) struct Unreadable;

/// The text of a body's first `limit` bytes, once it is inflated.
pub(super) async fn read(headers: &HeaderMap, body: &[u8], limit: usize) -> Result<String, Unreadable> {
    let text = match headers.get(CONTENT_ENCODING) {
        None => return Ok(answer_text(headers, &body[..body.len().min(limit)], limit)),
        Some(coding) if coding == "gzip" && body.starts_with(&[0x1f, 0x8b]) => answer_text(headers, body, limit),
        Some(_) => off_thread(headers.clone(), body.into(), limit).await.ok_or(Unreadable)?,
    };
    let is_still_binary = text.contains(char::REPLACEMENT_CHARACTER) && text == String::from_utf8_lossy(body).trim();
    if is_still_binary { Err(Unreadable) } else { Ok(text) }
}

async fn off_thread(headers: HeaderMap, body: Vec<u8>, limit: usize) -> Option<String> {
    let permit = INFLATING.acquire().await.ok()?;
    let inflating = tokio::task::spawn_blocking(move || {
        let _permit = permit;
        answer_text(&headers, &body, limit)
    });
    inflating.await.ok()
}
