//! ActiveMQ Classic and Artemis, each with a Java JMS client.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::{LazyLock, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustix::process::{Pid, kill_process};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::login::{PASSWORD, USER};
use crate::{Daemon, PKCS12_PASSWORD, Signal, certificates, free_port, repository};

/// Where Debian's `activemq` and `libxstream-java` install their jars. The former lacks XStream.
const LIBRARIES: &str = "/usr/share/activemq/lib/*:/usr/share/java/slf4j-nop.jar";
const XSTREAM: &str = "/usr/share/java/xstream.jar";

const JACKSON: &str = "/usr/share/java/jackson-core.jar:/usr/share/java/jackson-databind.jar:/usr/share/java/jackson-annotations.jar";

/// A broker that shares its process with the JMS client `tests/jms/Peer.java`. That file describes
/// the JSON form of messages.
pub struct ActiveMq {
    pub stomp_port: u16,
    pub amqp_port: u16,
    /// STOMP over TLS, which requires a client certificate.
    pub tls_port: u16,
    pub openwire_port: u16,
    libraries: String,
    listeners: Vec<String>,
    folder: TempDir,
    process: Mutex<Option<(Child, BufReader<ChildStdout>)>>,
}

/// Joins a broker's class and the client's into one source file, which Java runs without a build.
fn program(broker: &str, api: &str) -> String {
    let read = |name| fs::read_to_string(repository().join(format!("tests/jms/{name}.java")));
    let both = read(broker).unwrap() + &read("Peer").unwrap().replace("javax.jms", api);
    let (imports, rest): (Vec<_>, Vec<_>) = both.lines().partition(|it| it.starts_with("import "));
    [imports, rest].concat().join("\n")
}

impl ActiveMq {
    /// ActiveMQ Classic.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<ActiveMq> = LazyLock::new(ActiveMq::with_xstream);
        &SHARED
    }

    pub fn shared_artemis() -> &'static Self {
        static SHARED: LazyLock<ActiveMq> = LazyLock::new(ActiveMq::artemis);
        &SHARED
    }

    /// ActiveMQ Classic with the AMQP 1.0 listener that Debian leaves out.
    pub fn shared_with_amqp() -> &'static Self {
        static SHARED: LazyLock<ActiveMq> = LazyLock::new(|| {
            let jars = fs::read_dir(Daemon::installed("WEIR_TEST_ARTEMIS")).unwrap();
            let jars = jars.map(|it| it.unwrap().path().display().to_string());
            let jars =
                jars.filter(|it| it.contains("/activemq-amqp-") || it.contains("/proton-j-"));
            let jars = Vec::from_iter(jars).join(":");
            ActiveMq::classic(format!("{LIBRARIES}:{XSTREAM}:{jars}"), true)
        });
        &SHARED
    }

    pub fn with_xstream() -> Self {
        assert!(Path::new(XSTREAM).exists(), "install `libxstream-java`");
        Self::classic(format!("{LIBRARIES}:{XSTREAM}"), false)
    }

    pub fn without_xstream() -> Self {
        Self::classic(LIBRARIES.to_owned(), false)
    }

    fn classic(libraries: String, has_amqp: bool) -> Self {
        let mut broker = Self::new(libraries, &program("Classic", "javax.jms"));
        broker.listeners = vec![
            format!("tcp://127.0.0.1:{}", broker.openwire_port),
            format!("stomp://127.0.0.1:{}", broker.stomp_port),
            format!(
                "stomp+ssl://127.0.0.1:{}?needClientAuth=true",
                broker.tls_port
            ),
        ];
        let amqp = format!(
            "amqp://127.0.0.1:{}?transport.transformer=jms",
            broker.amqp_port
        );
        broker.listeners.extend(has_amqp.then_some(amqp));
        broker.start();
        broker
    }

    /// Artemis has one listener for all protocols, and no TLS.
    pub fn artemis() -> Self {
        let jars = Daemon::installed("WEIR_TEST_ARTEMIS").join("*");
        let libraries = format!("{}:{JACKSON}", jars.display());
        let mut broker = Self::new(libraries, &program("Artemis", "jakarta.jms"));
        broker.start_artemis_at(broker.stomp_port);
        broker
    }

    /// After a stop, another port makes it a standby that takes over the journal.
    pub fn start_artemis_at(&mut self, port: u16) {
        (self.amqp_port, self.stomp_port) = (port, port);
        self.listeners = vec![format!("tcp://127.0.0.1:{port}")];
        self.start();
    }

    fn new(libraries: String, program: &str) -> Self {
        let folder = certificates::temp_folder();
        fs::write(folder.path().join("Broker.java"), program).unwrap();
        Self {
            stomp_port: free_port(),
            amqp_port: free_port(),
            tls_port: free_port(),
            openwire_port: free_port(),
            libraries,
            listeners: Vec::new(),
            folder,
            process: Mutex::default(),
        }
    }

    pub fn start(&self) {
        let stores = [("keyStore", "client.p12"), ("trustStore", "trust.p12")];
        let stores = stores.into_iter().flat_map(|(name, file)| {
            [
                format!("-Djavax.net.ssl.{name}={file}"),
                format!("-Djavax.net.ssl.{name}Password={PKCS12_PASSWORD}"),
            ]
        });
        let mut java = Command::new("java")
            .args([
                "-XX:TieredStopAtLevel=1",
                "-XX:+UseSerialGC",
                "-Xmx512m",
                "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
                "-cp",
                &self.libraries,
            ])
            .args(stores)
            .args(["Broker.java", USER, PASSWORD])
            .args(&self.listeners)
            .current_dir(&self.folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(self.folder.path().join("log")).unwrap())
            .spawn()
            .expect("install `activemq` and `default-jdk-headless`");
        let responses = BufReader::new(java.stdout.take().unwrap());
        *self.process.lock().unwrap() = Some((java, responses));
        self.depth("any");
    }

    pub fn stop(&self, signal: Signal) {
        let (mut java, _) = self.process.lock().unwrap().take().unwrap();
        // Keep standard input open, because the broker deletes its data when that closes.
        let _input = java.stdin.take();
        kill_process(Pid::from_child(&java), signal).unwrap();
        java.wait().unwrap();
    }

    pub fn certificates(&self) -> &Path {
        self.folder.path()
    }

    pub fn url(&self) -> String {
        self.url_of("stomp")
    }

    /// `scheme` is `stomp` or `amqp`.
    pub fn url_of(&self, scheme: &str) -> String {
        url(scheme, self.port(scheme))
    }

    pub fn port(&self, scheme: &str) -> u16 {
        if scheme == "amqp" {
            self.amqp_port
        } else {
            self.stomp_port
        }
    }

    fn call(&self, request: Value) -> Value {
        let (mut process, mut response) = (self.process.lock().unwrap(), String::new());
        let (java, responses) = process.as_mut().unwrap();
        let line = format!("{request}\n");
        java.stdin.as_ref().unwrap().write_all(line.as_bytes()).ok();
        responses.read_line(&mut response).unwrap();
        let log = || fs::read_to_string(self.folder.path().join("log")).unwrap();
        response
            .parse()
            .unwrap_or_else(|_| panic!("the Java client failed:\n{}", log()))
    }

    /// `destination` is a queue's name, or `topic://NAME`.
    pub fn send(&self, destination: &str, messages: &[Value]) {
        for chunk in messages.chunks(1000) {
            self.call(json!({ "verb": "send", "place": destination, "messages": chunk }));
        }
    }

    /// The subscription lasts until the next [`Self::take`] from this topic.
    pub fn subscribe(&self, destination: &str) {
        self.call(json!({ "verb": "subscribe", "place": destination }));
    }

    pub fn take(&self, destination: &str, count: usize) -> Vec<Value> {
        let taken = self.call(json!({ "verb": "take", "place": destination, "count": count }));
        serde_json::from_value(taken).unwrap()
    }

    /// The number of messages that no consumer has acknowledged.
    pub fn depth(&self, queue: &str) -> usize {
        self.depth_if_any(queue).unwrap_or(0) as usize
    }

    pub fn has_queue(&self, queue: &str) -> bool {
        self.depth_if_any(queue).is_some()
    }

    fn depth_if_any(&self, queue: &str) -> Option<u64> {
        self.call(json!({ "verb": "depth", "place": queue }))
            .as_u64()
    }

    pub fn drain(&self, queue: &str) -> Vec<Value> {
        self.take(queue, self.depth(queue))
    }
}

impl Drop for ActiveMq {
    fn drop(&mut self) {
        if let Ok(Some((java, _))) = self.process.get_mut() {
            java.wait().ok();
        }
    }
}

/// A URL with the login that every test broker accepts.
pub fn url(scheme: &str, port: u16) -> String {
    format!("{scheme}://{USER}:{PASSWORD}@127.0.0.1:{port}")
}

pub fn text(body: &str) -> Value {
    json!({ "kind": "text", "body": body })
}

pub fn bytes(body: &[u8]) -> Value {
    json!({ "kind": "bytes", "body": BASE64_STANDARD.encode(body) })
}
