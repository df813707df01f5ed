//! A local RabbitMQ on loopback, with its data in a temporary folder.

use std::{
    env, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, kill_process, test_kill_process};

use super::client::AmqpClient;
use crate::{
    certificates, eventually, free_port,
    servers::{PASSWORD, USER},
};

pub const MAX_MESSAGE_SIZE: usize = 2 << 20;

/// Starts the broker for each line of standard input. Kills it when that input closes, which
/// happens however the test process ends.
const SUPERVISOR_SCRIPT: &str = r#"
if test "$IS_FIRST" = true; then epmd -address 127.0.0.1 & epmd=$!; fi
while read -r _; do
    "$SERVER" </dev/null >>"$HOME/console.log" 2>&1 &
done
kill -KILL $epmd $(cat "$RABBITMQ_PID_FILE")
rm -rf "$HOME"
kill -KILL 0 # A broker that is still starting has not written its id yet.
"#;

pub struct Rabbit {
    pub port: u16,
    /// Requires a client certificate.
    pub tls_port: u16,
    /// The nodes of a cluster share the first one's Erlang port mapper.
    epmd_port: u16,
    folder: PathBuf,
    supervisor: Child,
}

impl Rabbit {
    /// For the tests that neither stop nor reconfigure the broker.
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Rabbit> = LazyLock::new(Rabbit::new);
        &SHARED
    }

    /// RabbitMQ 3.13, for the tests of `make test-full`.
    pub fn shared_3() -> &'static Self {
        static SHARED: LazyLock<Rabbit> = LazyLock::new(Rabbit::version_3);
        &SHARED
    }

    #[expect(clippy::new_without_default, reason = "it starts a server")]
    pub fn new() -> Self {
        Self::installed_at("WEIR_TEST_RABBITMQ", None)
    }

    pub fn version_3() -> Self {
        Self::installed_at("WEIR_TEST_RABBITMQ_3", None)
    }

    pub fn cluster() -> [Self; 3] {
        let first = Self::new();
        let [second, third] =
            [(); 2].map(|()| Self::installed_at("WEIR_TEST_RABBITMQ", Some(&first)));
        [first, second, third]
    }

    /// With `first`, it joins that node's cluster.
    fn installed_at(variable: &str, first: Option<&Self>) -> Self {
        let installed = env::var_os(variable).map(PathBuf::from);
        let installed = installed.expect("run this with `make`, which installs RabbitMQ");
        let folder = tempfile::tempdir().unwrap().keep();
        let (port, tls_port) = (free_port(), free_port());
        certificates::create(&installed.join("bin/openssl"), &folder);
        fs::write(folder.join("plugins"), "[].").unwrap();
        let mut settings = settings(&folder, port, tls_port);
        if let Some(first) = first {
            let cookie = ".erlang.cookie";
            fs::copy(first.folder.join(cookie), folder.join(cookie)).unwrap();
            settings += &format!(
                "cluster_formation.peer_discovery_backend = classic_config
cluster_formation.classic_config.nodes.1 = weir{}@localhost
cluster_formation.classic_config.nodes.2 = weir{port}@localhost
",
                first.port
            );
        }
        fs::write(folder.join("rabbitmq.conf"), settings).unwrap();
        let epmd_port = first.map_or_else(free_port, |it| it.epmd_port);

        let path = env::var_os("PATH").unwrap_or_default();
        let path = [installed.join("bin")]
            .into_iter()
            .chain(env::split_paths(&path));
        let erlang = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} \
                      +sbwt none +sbwtdcpu none +sbwtdio none -rabbit channel_tick_interval 1000";
        let supervisor = Command::new("sh")
            .args(["-c", SUPERVISOR_SCRIPT])
            .env(
                "SERVER",
                installed.join("lib/rabbitmq/sbin/rabbitmq-server"),
            )
            .env("PATH", env::join_paths(path).unwrap())
            .env("HOME", &folder)
            .env("IS_FIRST", first.is_none().to_string())
            .env("ERL_EPMD_PORT", epmd_port.to_string())
            .env("RABBITMQ_NODENAME", format!("weir{port}@localhost"))
            .env("RABBITMQ_DIST_PORT", free_port().to_string())
            .env("RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS", erlang)
            .env("RABBITMQ_CONFIG_FILE", folder.join("rabbitmq.conf"))
            .env("RABBITMQ_ENABLED_PLUGINS_FILE", folder.join("plugins"))
            .env("RABBITMQ_MNESIA_BASE", folder.join("data"))
            .env("RABBITMQ_LOG_BASE", &folder)
            .env("RABBITMQ_PID_FILE", folder.join("pid"))
            .current_dir(&folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let rabbit = Self {
            port,
            tls_port,
            epmd_port,
            folder,
            supervisor,
        };
        rabbit.start();
        rabbit
    }

    pub fn start(&self) {
        let console = || fs::read_to_string(self.folder.join("console.log")).unwrap_or_default();
        let earlier = console().len();
        std::io::Write::write_all(&mut self.supervisor.stdin.as_ref().unwrap(), b"\n").unwrap();
        // The broker accepts connections just before its start is complete, and a SIGTERM at that
        // moment fails the start.
        eventually("RabbitMQ has started", || {
            let console = &console()[earlier..];
            assert!(!console.contains("BOOT FAILED"), "{console}");
            console.contains("completed with") && AmqpClient::try_connect(&self.uri()).is_some()
        });
    }

    pub fn stop(&self, signal: Signal) {
        let pid = fs::read_to_string(self.folder.join("pid")).unwrap();
        let pid = Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
        kill_process(pid, signal).unwrap();
        eventually("RabbitMQ is gone", || test_kill_process(pid).is_err());
    }

    pub fn uri(&self) -> String {
        format!("amqp://{USER}:{PASSWORD}@127.0.0.1:{}/%2f", self.port)
    }

    pub fn client(&self) -> AmqpClient {
        AmqpClient::try_connect(&self.uri()).expect("RabbitMQ answers")
    }

    pub fn certificates(&self) -> &Path {
        &self.folder
    }
}

impl Drop for Rabbit {
    fn drop(&mut self) {
        self.supervisor.wait().ok();
    }
}

fn settings(folder: &Path, port: u16, tls_port: u16) -> String {
    let folder = folder.display();
    format!(
        "listeners.tcp.1 = 127.0.0.1:{port}
listeners.ssl.1 = 127.0.0.1:{tls_port}
ssl_options.cacertfile = {folder}/ca.pem
ssl_options.certfile = {folder}/server.pem
ssl_options.keyfile = {folder}/server.key
ssl_options.verify = verify_peer
ssl_options.fail_if_no_peer_cert = true
default_user = {USER}
default_pass = {PASSWORD}
max_message_size = {MAX_MESSAGE_SIZE}
"
    )
}
