//! One attempt to deliver a message over HTTP.
//!
//! | File | Job |
//! |---|---|
//! | `client` | A destination's [`Client`], which makes an attempt from the parts below |
//! | `request` | The URL, headers and body that are sent |
//! | `render` | Running a destination's `request` template, off the runtime's threads if it is costly |
//! | `batch`, `bulk` | Putting messages together in one body, and reading an answer of the `_bulk` API |
//! | `compression` | Compressing a body |
//! | `lane` | The threads for work that would hold up other destinations |
//! | `preview` | The request that a message would become, for `explain` |
//! | `auth` | The destination's credentials, and keeping them out of what is shown |
//! | `grant`, `oauth2`, `sts` | Where a destination's tokens come from, and the requests for them |
//! | `token_cache`, `token_pacing` | Sharing one token, and keeping to the rate with it |
//! | `endpoint` | A request for a small document: a token, or an issuer's keys |
//! | `sigv4`, `aws_errors` | The signature for AWS, and what its refusals mean |
//! | `signing` | The Standard Webhooks signature |
//! | `transport` | How reqwest is set up: connections, timeouts and the proxy |
//! | `resend` | Which failed requests the receiver has not processed, so that they are sent again at once |
//! | `proxy` | The forward proxy, and which answers are its own |
//! | `no_answer`, `tls_advice` | Why a request got no answer, in plain words |
//! | `forwarding` | Which of the sender's headers go on |
//! | `egress` | Which addresses may be dialled |
//! | `tls` | Which certificates are trusted and presented |
//! | `answer_text` | An answer's body as text, whatever its encoding and charset |
//! | `excerpt` | Making a long answer short, without losing its reason |
//! | `attempt`, `retry_after` | What an answer, or the lack of one, means |

mod answer_text;
mod attempt;
mod auth;
mod aws_errors;
mod batch;
mod bulk;
mod client;
mod compression;
mod egress;
mod endpoint;
mod error;
mod excerpt;
mod forwarding;
mod grant;
mod lane;
mod no_answer;
mod oauth2;
mod preview;
mod proxy;
mod render;
mod request;
mod resend;
mod retry_after;
mod signing;
mod sigv4;
mod sts;
mod tls;
mod tls_advice;
mod token_cache;
mod token_pacing;
mod transport;

pub(crate) use client::{Client, Lasting};
pub use endpoint::fetch_document;
pub use preview::{Preview, PreviewError, preview};

#[cfg(test)]
fn envelope_with_body(body: &[u8]) -> waystation_message::Envelope {
    waystation_message::Envelope::new(&waystation_message::Message {
        id: uuid::Uuid::nil(),
        accepted: waystation_message::Timestamp(0),
        sender: "",
        idempotency_key: "",
        target: "/",
        headers: &http::HeaderMap::new(),
        body,
    })
}
