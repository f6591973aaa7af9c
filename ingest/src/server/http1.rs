//! A connection that speaks HTTP/1.1.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};

use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::activity::Ending;
use super::closing::{close, count, refuse};
use super::connection::{Connection, HEAD_BUFFER};
use super::socket::Socket;
use crate::answer::Refused;

/// Answers requests until the connection ends.
pub(super) async fn serve(connection: &Connection, mut socket: Socket) {
    while let Some(still_open) = serve_until_stall(connection, socket).await {
        connection.activity.end_head();
        socket = still_open;
    }
}

/// Returns the socket if what seemed to be slow headers was no request at all. It was then the line break that some
/// clients add after a body, and the connection is only idle.
async fn serve_until_stall(connection: &Connection, socket: Socket) -> Option<Socket> {
    let last_was_refused = &AtomicBool::new(false);
    let service = service_fn(move |request| {
        let open_request = connection.activity.open_request();
        connection.activity.end_head();
        Box::pin(async move {
            let reply = connection.answer(request).await;
            last_was_refused.store(!reply.status().is_success(), Ordering::Relaxed);
            drop(open_request);
            Ok::<_, Infallible>(reply)
        })
    });
    let mut http = builder().serve_connection(TokioIo::new(socket), service);
    // hyper leaves the socket open, so that it can be closed gently below.
    let ended = tokio::select! {
        biased;
        result = poll_fn(|cx| http.poll_without_shutdown(cx)) => Ok(result),
        () = connection.closed.cancelled() => {
            std::pin::Pin::new(&mut http).graceful_shutdown();
            Ok(poll_fn(|cx| http.poll_without_shutdown(cx)).await)
        }
        ending = connection.ending() => Err(ending),
    };
    let parts = http.into_parts();
    let socket = parts.io.into_inner();
    let request_had_begun = !parts.read_buf.trim_ascii().is_empty();
    drop(parts.read_buf);
    match ended {
        Err(Ending::SlowHead) if request_had_begun => refuse(socket.into_stream(), Refused::TooSlow).await,
        Err(Ending::SlowHead) => return Some(socket),
        Err(Ending::Idle) => {}
        // hyper has answered these itself.
        Ok(Err(error)) if error.is_parse() => {
            count(if error.is_parse_too_large() { &Refused::HeadTooLarge } else { &Refused::BadBody });
            close(socket.into_stream(), &[]).await;
        }
        Ok(_) if last_was_refused.load(Ordering::Relaxed) => close(socket.into_stream(), &[]).await,
        Ok(_) => {}
    }
    None
}

fn builder() -> Builder {
    let mut builder = Builder::new();
    // hyper's timeout would count the idle time before a request too.
    builder.header_read_timeout(None);
    // A sender that closes its side after sending still gets its message stored, and its answer.
    builder.half_close(true);
    builder.writev(false).max_buf_size(HEAD_BUFFER);
    builder
}
