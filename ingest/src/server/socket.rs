//! A sender's TCP stream, which tells its connection's [`Activity`] of the bytes that arrive.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::activity::Activity;

/// The first bytes of an HTTP/2 connection.
pub(super) const PREFACE: &[u8; 24] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// The version of HTTP that a connection speaks.
pub(super) enum Protocol {
    Http1,
    Http2,
}

pub(super) struct Socket {
    stream: TcpStream,
    activity: Arc<Activity>,
    /// The bytes that were read to detect the protocol, and that hyper has yet to get.
    unread: Vec<u8>,
    /// In HTTP/2 an idle connection has pings, so bytes are no sign of a request. The connection then counts as idle
    /// until a request's headers are whole.
    is_http2: bool,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, activity: Arc<Activity>) -> Self {
        Self { stream, activity, unread: Vec::new(), is_http2: false }
    }

    /// Reads until the first bytes either are the preface of HTTP/2 or cannot become it.
    pub(super) async fn detect_protocol(&mut self) -> io::Result<Protocol> {
        let mut start = [0; PREFACE.len()];
        let mut length = 0;
        while length < PREFACE.len() && PREFACE.starts_with(&start[..length]) {
            match self.stream.read(&mut start[length..]).await? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => length += count,
            }
            self.activity.note_bytes();
        }
        self.unread = start[..length].to_vec();
        if start != *PREFACE {
            return Ok(Protocol::Http1);
        }
        self.is_http2 = true;
        self.activity.end_head();
        Ok(Protocol::Http2)
    }

    pub(super) fn into_stream(self) -> TcpStream {
        self.stream
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        if !this.unread.is_empty() {
            let length = this.unread.len().min(buffer.remaining());
            buffer.put_slice(this.unread.drain(..length).as_slice());
            return Poll::Ready(Ok(()));
        }
        let filled_before = buffer.filled().len();
        ready!(Pin::new(&mut this.stream).poll_read(cx, buffer))?;
        if !this.is_http2 && buffer.filled().len() > filled_before {
            this.activity.note_bytes();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
