//! Stands in for a cluster with its own check of OAUTHBEARER logins, such as Amazon MSK. It answers
//! the login itself, and passes everything else on to a real broker.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use crate::{Proxy, ProxyOptions, servers::kafka::Kafka};

const SASL_HANDSHAKE: [u8; 2] = [0, 17];
const SASL_AUTHENTICATE: [u8; 2] = [0, 36];
const AUTHENTICATION_FAILED: [u8; 2] = [0, 58];

/// The session that it grants, after nine tenths of which a client logs in again.
const SESSION_MILLIS: i64 = 2000;

/// A client's first message, such as `auth=Bearer TOKEN` and then each extension.
pub type Login = Vec<String>;

/// The presigned URL that a token for MSK consists of.
pub fn msk_url(login: &Login) -> String {
    let token = login[0].strip_prefix("auth=Bearer ").unwrap();
    String::from_utf8(BASE64_URL_SAFE_NO_PAD.decode(token).unwrap()).unwrap()
}

/// Gets a connection's logins, the newest last. An error is the reason for refusing that one.
type Check = dyn Fn(&[Login]) -> Result<(), &'static str> + Send + Sync;

pub struct TokenGate {
    /// It needs TLS with the test certificates of [`Kafka::local`], the client's included.
    pub brokers: String,
    logins: Arc<Mutex<Vec<Login>>>,
}

impl TokenGate {
    pub fn start(
        check: impl Fn(&[Login]) -> Result<(), &'static str> + Send + Sync + 'static,
    ) -> Self {
        let (kafka, listener) = (Kafka::local(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = listener.local_addr().unwrap().port();
        let (check, logins) = (Arc::new(check), Arc::<Mutex<Vec<Login>>>::default());
        let seen = logins.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (check, seen) = (check.clone(), seen.clone());
                let broker = TcpStream::connect(("127.0.0.1", kafka.port())).unwrap();
                thread::spawn(move || {
                    serve(&client, &broker, &*check, &seen).ok();
                    client.shutdown(Shutdown::Both).ok();
                    broker.shutdown(Shutdown::Both).ok();
                });
            }
        });
        let address = |port: u16| [&b"127.0.0.1"[..], &u32::from(port).to_be_bytes()].concat();
        let options = ProxyOptions {
            tls: Some(kafka.certificates().to_owned()),
            rewrites: vec![(address(kafka.port()), address(port))],
        };
        let brokers = format!("127.0.0.1:{}", Proxy::new(port, Some(options)).port);
        Self { brokers, logins }
    }

    pub fn logins(&self) -> Vec<Login> {
        self.logins.lock().unwrap().clone()
    }
}

/// Answers one request at a time, as a broker does.
fn serve(
    client: &TcpStream,
    broker: &TcpStream,
    check: &Check,
    seen: &Mutex<Vec<Login>>,
) -> io::Result<()> {
    client.set_nodelay(true).and(broker.set_nodelay(true))?;
    let text = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
    let mut logins = Vec::new();
    loop {
        let request = read_frame(client)?;
        let correlation = &request[4..8];
        let response = match [request[0], request[1]] {
            SASL_HANDSHAKE => [correlation, &[0, 0, 0, 0, 0, 1], &text("OAUTHBEARER")].concat(),
            SASL_AUTHENTICATE => {
                let message = String::from_utf8_lossy(&request);
                let parts = message.split_once("n,,\u{1}").unwrap().1.split('\u{1}');
                let login = Vec::from_iter(parts.filter(|it| !it.is_empty()).map(str::to_owned));
                seen.lock().unwrap().push(login.clone());
                logins.push(login);
                let (code, reason) = match check(&logins) {
                    Ok(()) => ([0, 0], ""),
                    Err(reason) => (AUTHENTICATION_FAILED, reason),
                };
                let session = SESSION_MILLIS.to_be_bytes();
                [correlation, &code, &text(reason), &[0; 4], &session].concat()
            }
            _ => {
                write_frame(broker, &request)?;
                read_frame(broker)?
            }
        };
        write_frame(client, &response)?;
    }
}

fn read_frame(mut from: &TcpStream) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_be_bytes(length) as usize];
    from.read_exact(&mut frame).map(|()| frame)
}

fn write_frame(mut to: &TcpStream, frame: &[u8]) -> io::Result<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat())
}
