//! Reads a large result in few, large pieces.
//!
//! PostgreSQL sends 8 KiB at a time. Waking for each piece costs both sides more than decoding it,
//! so while pieces keep coming, the socket wakes its reader only for several of them.

use std::{
    io::{self, ErrorKind, Read},
    os::fd::AsRawFd,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use socket2::SockRef;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::{TcpStream, tcp::OwnedReadHalf},
    time::{Instant, Sleep, sleep},
};

/// A read of this size suggests that the server has more to send.
const PIECE_BYTES: usize = 8000;
const BULK_BYTES: libc::c_int = 64 << 10;

/// How long the end of a large result may wait, since it does not add up to [`BULK_BYTES`].
const MAX_WAIT: Duration = Duration::from_millis(1);

#[derive(Debug)]
pub(super) struct BulkReader {
    socket: OwnedReadHalf,
    /// Set while the socket waits for [`BULK_BYTES`].
    deadline: Option<Pin<Box<Sleep>>>,
}

impl BulkReader {
    pub fn new(socket: OwnedReadHalf) -> Self {
        let deadline = None;
        Self { socket, deadline }
    }

    fn expect_more(&mut self) {
        match &mut self.deadline {
            Some(deadline) => deadline.as_mut().reset(Instant::now() + MAX_WAIT),
            // A socket that refuses is only slower.
            None if set_low_water_mark(self.socket.as_ref(), BULK_BYTES).is_err() => {}
            None => self.deadline = Some(Box::pin(sleep(MAX_WAIT))),
        }
    }
}

impl AsyncRead for BulkReader {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if Pin::new(&mut self.socket)
            .poll_read(context, buffer)?
            .is_ready()
        {
            if buffer.filled().len() - before >= PIECE_BYTES {
                self.expect_more();
            }
            return Poll::Ready(Ok(()));
        }
        let Some(deadline) = &mut self.deadline else {
            return Poll::Pending;
        };
        ready!(deadline.as_mut().poll(context));
        self.deadline = None;
        let socket = self.socket.as_ref();
        set_low_water_mark(socket, 1)?;
        // Not every kernel announces the bytes that arrived below the old mark.
        match (&*SockRef::from(socket)).read(buffer.initialize_unfilled()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
            read => Poll::Ready(read.map(|count| buffer.advance(count))),
        }
    }
}

/// The socket counts as readable only once it has this many bytes, or is closed.
#[expect(unsafe_code, reason = "no library here wraps `SO_RCVLOWAT`")]
fn set_low_water_mark(socket: &TcpStream, bytes: libc::c_int) -> io::Result<()> {
    let (value, size) = (
        (&raw const bytes).cast(),
        size_of_val(&bytes) as libc::socklen_t,
    );
    // SAFETY: the socket is open, and `value` points to `size` bytes.
    match unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_RCVLOWAT,
            value,
            size,
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

#[tokio::test]
async fn the_small_end_of_a_large_result_and_the_next_answer_arrive() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await;
    let (reading, _writing) = client.unwrap().into_split();
    let (mut reader, (mut server, _)) =
        (BulkReader::new(reading), listener.accept().await.unwrap());
    for (size, is_bulk) in [(10, false), (PIECE_BYTES, true), (10, false), (10, false)] {
        server.write_all(&vec![0; size]).await.unwrap();
        let mut buffer = [0; 2 * PIECE_BYTES];
        let read = tokio::time::timeout(Duration::from_secs(60), reader.read(&mut buffer));
        assert_eq!(read.await.unwrap().unwrap(), size);
        assert_eq!(reader.deadline.is_some(), is_bulk);
    }
}
