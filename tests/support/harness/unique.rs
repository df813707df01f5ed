//! Ports and names that no other test uses.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicU16, AtomicUsize, Ordering::Relaxed},
    },
    time::SystemTime,
};

use tokio::net::TcpSocket;

/// A port below Linux's ephemeral range that is never returned twice, so that nothing else takes it
/// while its server is down.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| fastrand::u16(27_100..31_000).into());
    let ports = std::iter::repeat_with(|| NEXT.fetch_add(1, Relaxed));
    // Bind without listening: a process that another test is spawning would inherit the socket, and
    // hold the port for a moment.
    let is_free = |port: &u16| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(([127, 0, 0, 1], *port).into()).is_ok()
    };
    { ports }.find(is_free).unwrap()
}

/// A name that no earlier run has used, for a queue, a topic or a group.
pub fn fresh_name() -> String {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis();
    format!("weir-{now}-{}-", COUNT.fetch_add(1, Relaxed))
}

/// A random name that is valid in SQL without quotes.
pub fn fresh_identifier() -> String {
    format!("weir_{:x}", fastrand::u64(1 << 32..))
}
