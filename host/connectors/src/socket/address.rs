//! Where a socket listens or connects, and opening it there.

use std::{
    io::{self, ErrorKind},
    os::unix::fs::FileTypeExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use rustls::ServerConfig;
use socket2::SockRef;
use tokio::net::{TcpListener, UdpSocket, UnixListener, UnixStream, lookup_host};
use weir_core::{ConnectorError, Folder};
use weir_manifest::{Endpoint, Key, Problem};

use super::{
    config::{Protocol, SocketKeys},
    listener::Listener,
};
use crate::common::{
    BuildContext, confine,
    net::{Remote, SETUP_TIMEOUT, Stream},
    tls,
};

/// The receive buffer to ask for. Linux grants no more than `net.core.rmem_max`.
const UDP_BUFFER: usize = 8 << 20;

pub(super) struct Address {
    transport: Transport,
    pub listens: bool,
    /// The address as the manifest spells it.
    pub name: String,
}

enum Transport {
    TcpServer(Endpoint, Option<Arc<ServerConfig>>),
    TcpClient(Remote),
    Udp(Endpoint),
    Unix(Folder, PathBuf),
}

pub(super) enum OpenSocket {
    Listener(Listener),
    Stream(Stream),
    Datagrams(UdpSocket),
}

impl Address {
    pub fn plan(
        config: &SocketKeys,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let (name, text) = match (&config.listen, &config.connect) {
            (Some(text), None) => ("listen", text),
            (None, Some(text)) => ("connect", text),
            _ => {
                let problem = key.problem("a socket must either listen or connect");
                return Err(problem.fix("set either `listen` or `connect`"));
            }
        };
        let (listens, tls) = (name == "listen", config.tls.as_ref());
        let endpoint = || match listens {
            true => confine::admit_listener(context.listen, text, &key.join(name)),
            false => confine::admit_address(context.connect, text, &key.join(name)),
        };
        let transport = match config.protocol {
            Protocol::Tcp if listens => {
                let plan = |it| tls::server(it, context.folder, &key.join("tls"));
                Transport::TcpServer(endpoint()?, tls.map(plan).transpose()?)
            }
            Protocol::Tcp => Transport::TcpClient(Remote::plan(text, tls, key, name, context)?),
            _ if tls.is_some() => return Err(key.join("tls").problem("TLS is for TCP only")),
            Protocol::Udp => Transport::Udp(endpoint()?),
            Protocol::Unix => {
                context.folder.admit(text.as_ref(), &key.join(name))?;
                Transport::Unix(context.folder.clone(), text.into())
            }
        };
        let name = text.clone();
        Ok(Self {
            transport,
            listens,
            name,
        })
    }

    pub fn is_udp(&self) -> bool {
        matches!(self.transport, Transport::Udp(_))
    }

    pub fn is_unix(&self) -> bool {
        matches!(self.transport, Transport::Unix(..))
    }

    pub fn is_tls_client(&self) -> bool {
        matches!(&self.transport, Transport::TcpClient(remote) if remote.tls.is_some())
    }

    pub fn describe(&self) -> String {
        let protocol = match self.transport {
            Transport::Udp(_) => "UDP",
            Transport::Unix(..) => "Unix",
            _ => "TCP",
        };
        let role = if self.listens { "listener" } else { "peer" };
        format!("{protocol} {role} at {}", self.name)
    }

    pub async fn open(&self) -> Result<OpenSocket, ConnectorError> {
        let opened = match &self.transport {
            Transport::TcpClient(remote) => {
                return remote
                    .with_timeout(SETUP_TIMEOUT, remote.connect())
                    .await
                    .map(OpenSocket::Stream);
            }
            Transport::TcpServer(at, tls) => (TcpListener::bind((at.host(), at.port)).await)
                .map(|it| OpenSocket::Listener(Listener::Tcp(it, tls.clone().map(Into::into)))),
            Transport::Udp(at) => open_udp(at, self.listens).await.map(OpenSocket::Datagrams),
            Transport::Unix(folder, path) if self.listens => {
                (bind_unix(folder, path).await).map(|it| OpenSocket::Listener(Listener::Unix(it)))
            }
            Transport::Unix(folder, path) => {
                (connect_unix(folder, path).await).map(|it| OpenSocket::Stream(Box::new(it)))
            }
        };
        opened.map_err(|error| {
            let name = &self.name;
            ConnectorError::Transient(match self.listens {
                true => format!("cannot listen at {name} ({error}); free it, or change `listen`"),
                false => {
                    format!("cannot reach {name} ({error}); check that it runs, and `connect`")
                }
            })
        })
    }
}

async fn open_udp(at: &Endpoint, listens: bool) -> io::Result<UdpSocket> {
    let found = lookup_host((at.host(), at.port)).await?.next();
    let address = found.ok_or(ErrorKind::AddrNotAvailable)?;
    if listens {
        let socket = UdpSocket::bind(address).await?;
        return SockRef::from(&socket)
            .set_recv_buffer_size(UDP_BUFFER)
            .map(|()| socket);
    }
    let socket = UdpSocket::bind(if address.is_ipv4() {
        "0.0.0.0:0"
    } else {
        "[::]:0"
    })
    .await?;
    socket.connect(address).await.map(|()| socket)
}

async fn connect_unix(folder: &Folder, path: &Path) -> io::Result<UnixStream> {
    let socket = folder.handle(path)?;
    UnixStream::connect(Folder::alias(&socket)).await
}

/// Replaces a socket file that nothing listens at, such as one left by an earlier run.
async fn bind_unix(folder: &Folder, path: &Path) -> io::Result<UnixListener> {
    let parent = folder.dir(path.parent().unwrap_or(path))?;
    let inside = Folder::alias(&parent).join(path.file_name().ok_or(ErrorKind::InvalidFilename)?);
    if inside
        .symlink_metadata()
        .is_ok_and(|it| it.file_type().is_socket())
    {
        let probe = connect_unix(folder, path).await;
        if probe.is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused) {
            std::fs::remove_file(&inside)?;
        }
    }
    UnixListener::bind(inside)
}
