//! Refusing a connection, and closing one so that its sender sees the last answer.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::socket::PREFACE;
use crate::answer::Refused;
use crate::metrics;

/// How long the rest of a refused request is read and thrown away.
const LINGER: Duration = Duration::from_secs(2);

/// An empty `SETTINGS`, and a `GOAWAY` that says that no stream was processed. The sender may then try again.
const HTTP2_REFUSAL: &[u8] = b"\0\0\0\x04\0\0\0\0\0\
                               \0\0\x08\x07\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// Counts a refusal that no request was read for.
pub(super) fn count(refused: &Refused) {
    metrics::count_message(refused.result());
    metrics::measure_request(refused.result(), 0, Duration::ZERO);
    crate::refusals::note(refused);
}

/// Refuses a connection for which there is no slot, in the protocol that it has begun to speak.
pub(super) async fn turn_away(stream: TcpStream) {
    let mut start = [0; PREFACE.len()];
    if stream.try_read(&mut start).is_ok() && start == *PREFACE {
        count(&Refused::Overloaded);
        close(stream, HTTP2_REFUSAL).await;
    } else {
        refuse(stream, Refused::Overloaded).await;
    }
}

/// Sends a refusal in HTTP/1.1, and closes the connection.
pub(super) async fn refuse(stream: TcpStream, refused: Refused) {
    count(&refused);
    close(stream, refused.last_words().as_bytes()).await;
}

/// Sends the last bytes, and closes the connection once the sender has stopped writing.
///
/// Closing with unread bytes would reset the connection, and a sender that is still writing would never see its answer.
pub(super) async fn close(mut stream: TcpStream, last_bytes: &[u8]) {
    let closing = async {
        stream.write_all(last_bytes).await?;
        stream.shutdown().await?;
        let mut sink = vec![0; 16 << 10];
        while stream.read(&mut sink).await? > 0 {}
        std::io::Result::Ok(())
    };
    _ = timeout(LINGER, closing).await;
}

#[cfg(test)]
mod tests {
    use http::Request;

    use super::*;

    #[tokio::test]
    async fn a_client_reads_the_http2_refusal_as_a_goaway() {
        assert_eq!(HTTP2_REFUSAL.len(), 2 * 9 + 8);
        let (near, mut far) = tokio::io::duplex(1 << 10);
        let (mut client, connection) = h2::client::handshake(near).await.unwrap();
        let (answer, _) = client.send_request(Request::post("http://hub/").body(()).unwrap(), true).unwrap();
        far.write_all(HTTP2_REFUSAL).await.unwrap();
        tokio::spawn(connection);

        let error = answer.await.unwrap_err();
        assert!(error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR), "{error}");
    }
}
