//! A connection that speaks HTTP/2 from its first byte, which is called prior knowledge.

use std::pin::pin;
use std::sync::Arc;

use http::Request;
use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::task::JoinError;
use tokio::time::timeout;

use super::closing::count;
use super::connection::{Connection, HEAD_BUFFER, STREAMS_PER_CONNECTION};
use super::socket::Socket;
use crate::answer::{Refused, Reply};

/// How many bytes of bodies a connection may have sent that are not yet charged to the pod's memory.
const WINDOW: u32 = 64 << 10;

/// hyper has the same limit for HTTP/1.1.
const MAX_HEADERS: usize = 100;

/// Answers requests until the connection ends.
pub(super) async fn serve(connection: Arc<Connection>, socket: Socket) {
    let mut builder = Builder::new(StreamRunner(connection.clone()));
    builder.max_concurrent_streams(STREAMS_PER_CONNECTION).max_header_list_size(HEAD_BUFFER as u32);
    builder.initial_connection_window_size(WINDOW).initial_stream_window_size(WINDOW);
    let shared = connection.clone();
    let service = service_fn(move |request| answer(shared.clone(), request));
    let mut http = pin!(builder.serve_connection(TokioIo::new(socket), service));
    tokio::select! {
        biased;
        _ = &mut http => return,
        () = connection.closed.cancelled() => {}
        _ = connection.ending() => {}
    }
    // The sender is told to go away, and the requests that it has already sent are still answered.
    http.as_mut().graceful_shutdown();
    tokio::select! {
        biased;
        _ = timeout(connection.server.longest_request, http) => {}
        () = connection.activity.settled() => {}
    }
}

async fn answer(connection: Arc<Connection>, request: Request<Incoming>) -> Result<Reply, JoinError> {
    let refuse = |refused: Refused| {
        count(&refused);
        Ok(refused.reply())
    };
    if request.headers().len() > MAX_HEADERS {
        return refuse(Refused::TooManyHeaders(MAX_HEADERS));
    }
    let server = connection.server.clone();
    let Ok(permit) = server.streams.requests.clone().try_acquire_owned() else { return refuse(Refused::Overloaded) };
    // hyper drops this future if the sender resets the stream. That must not stop a message between two of its copies.
    let answering = server.tasks.spawn(async move {
        let reply = connection.answer(request).await;
        drop(permit);
        reply
    });
    answering.await
}

/// Runs each of a connection's streams in a task, from its headers to the last byte of its answer.
#[derive(Clone)]
struct StreamRunner(Arc<Connection>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for StreamRunner {
    fn execute(&self, stream: F) {
        let Connection { server, activity, .. } = &*self.0;
        // Dropping a stream resets it.
        let Ok(permit) = server.streams.open.clone().try_acquire_owned() else { return count(&Refused::Overloaded) };
        let open_request = activity.open_request();
        // The timeout ends a stream whose sender never makes room for the answer.
        let limit = server.longest_request;
        server.tasks.spawn(async move {
            _ = timeout(limit, stream).await;
            drop(open_request);
            drop(permit);
        });
    }
}
