//! A caller's socket, as hyper is to see it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;

use super::escape::Escaper;
use super::unsent::Outbox;

/// Escapes the targets of requests, and tells the outbox how much the caller has taken.
pub(super) struct Socket {
    stream: TcpStream,
    outbox: Arc<Outbox>,
    /// HTTP/2 has none.
    escaper: Option<Escaper>,
    /// Escaping lengthens a read, so a part may have to wait for the next.
    escaped: Bytes,
}

impl Socket {
    pub(super) fn new(stream: TcpStream, outbox: &Arc<Outbox>, escaper: Option<Escaper>) -> Self {
        Self { stream, outbox: Arc::clone(outbox), escaper, escaped: Bytes::new() }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, escaper, escaped, .. } = self.get_mut();
        if escaped.is_empty() {
            let start = buffer.filled().len();
            ready!(Pin::new(stream).poll_read(context, buffer))?;
            let read = &buffer.filled()[start..];
            match escaper.as_mut().and_then(|escaper| escaper.feed(read)) {
                Some(replacement) => *escaped = replacement.into(),
                None => return Poll::Ready(Ok(())),
            }
            buffer.set_filled(start);
        }
        buffer.put_slice(&escaped.split_to(escaped.len().min(buffer.remaining())));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let count = ready!(Pin::new(&mut self.stream).poll_write_vectored(context, slices))?;
        self.outbox.note_sent(count);
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
