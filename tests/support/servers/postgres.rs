//! A PostgreSQL whose time zone is not UTC, with a database for each test.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::net::TcpStream;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::{Daemon, block_on, certificates, eventually, free_port, fresh_identifier};

pub const PASSWORD: &str = "secret-of-the-database";

/// The role `plain` may not use TLS, and `secure` must.
const HBA_CONF: &str = "hostssl all client 127.0.0.1/32 cert
    hostssl all plain 127.0.0.1/32 reject
    hostnossl all secure 127.0.0.1/32 reject
    host all,replication all 127.0.0.1/32 scram-sha-256
";

/// Unusual defaults, which Weir must not depend on.
const SETTINGS: &str = "listen_addresses = '127.0.0.1'
    unix_socket_directories = ''
    fsync = off
    timezone = 'Pacific/Auckland'
    datestyle = 'German'
    extra_float_digits = -3
    max_prepared_transactions = 10
    ssl = on
    ssl_cert_file = '../server.pem'
    ssl_key_file = '../server.key'
    ssl_ca_file = '../ca.pem'";

/// A test that fails leaves its slots behind.
const LOGICAL: &str = "wal_level = logical
    max_replication_slots = 200
    max_wal_senders = 100
    max_connections = 200";

pub struct Postgres {
    pub port: u16,
    /// Beyond [`SETTINGS`]. Copies of the server have them too.
    settings: String,
    daemon: Daemon,
}

impl Postgres {
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start);
        &SHARED
    }

    /// For logical replication. It is not [`Self::shared`], because creating a slot waits for every open
    /// transaction, and tests hold some open there.
    pub fn shared_logical() -> &'static Self {
        static SHARED: LazyLock<Postgres> = LazyLock::new(Postgres::start_logical);
        &SHARED
    }

    /// A server for one test alone.
    pub fn start() -> Self {
        Self::start_with("")
    }

    pub fn start_logical() -> Self {
        Self::start_with(LOGICAL)
    }

    fn start_with(settings: &str) -> Self {
        let create = "--no-sync --username weir --pwfile password --encoding UTF8 --locale C data";
        Self::create_with("initdb", create, settings)
    }

    /// A server on a copy of this one's files, which offers no TLS.
    pub fn copy(&self) -> Self {
        let settings = format!("{}\nssl = off", self.settings);
        Self::create_with("pg_basebackup", &self.backup_arguments(), &settings)
    }

    pub fn standby(&self) -> Self {
        Self::create_with(
            "pg_basebackup",
            &(self.backup_arguments() + " --write-recovery-conf"),
            &self.settings,
        )
    }

    fn backup_arguments(&self) -> String {
        let from = format!("postgres://weir:{PASSWORD}@127.0.0.1:{}", self.port);
        format!("--no-sync --checkpoint fast --pgdata data --dbname {from}")
    }

    fn create_with(program: &str, arguments: &str, settings: &str) -> Self {
        let (port, folder) = (free_port(), Daemon::folder());
        certificates::create(&Self::program("openssl"), &folder);
        fs::set_permissions(folder.join("server.key"), fs::Permissions::from_mode(0o600)).unwrap();
        fs::write(folder.join("password"), PASSWORD).unwrap();
        let mut create = Daemon::unprivileged(Self::program(program));
        create.args(arguments.split(' '));
        let created = create.current_dir(&folder).output().unwrap();
        assert!(created.status.success(), "{created:?}");
        fs::write(folder.join("data/pg_hba.conf"), HBA_CONF).unwrap();
        fs::write(
            folder.join("data/postgresql.conf"),
            format!("port = {port}\n{SETTINGS}\n{settings}"),
        )
        .unwrap();
        let (daemon, settings) = (Self::serve(&folder), settings.to_owned());
        Self {
            port,
            settings,
            daemon,
        }
    }

    /// The path of one of PostgreSQL's programs.
    pub fn program(name: &str) -> PathBuf {
        Daemon::installed("WEIR_TEST_POSTGRES")
            .join("bin")
            .join(name)
    }

    fn serve(folder: &Path) -> Daemon {
        let mut server = Daemon::unprivileged(Self::program("postgres"));
        let daemon = Daemon::start(server.args(["-D", "data"]), folder);
        daemon.until("PostgreSQL is ready", || {
            daemon.log().contains("ready to accept")
        });
        daemon
    }

    /// A fast shutdown, and a new start on the same port.
    pub fn restart(&mut self) {
        let lock = self.file("data/postmaster.pid");
        let process = fs::read_to_string(&lock)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .parse()
            .unwrap();
        kill_process(Pid::from_raw(process).unwrap(), Signal::INT).unwrap();
        eventually("PostgreSQL has shut down", || !lock.exists());
        let folder = Daemon::folder();
        for name in ["data", "server.pem", "server.key", "ca.pem"] {
            fs::rename(self.file(name), folder.join(name)).unwrap();
        }
        self.daemon = Self::serve(&folder);
    }

    /// Kills the process of one session, at which the server ends all others and recovers from its log.
    pub fn crash(&self) {
        let starts = || self.log().matches("ready to accept").count();
        let (before, session) = (starts(), Session::open(self.port, "postgres"));
        let process = session.run("SELECT pg_backend_pid()")[0].parse().unwrap();
        kill_process(Pid::from_raw(process).unwrap(), Signal::KILL).unwrap();
        self.daemon
            .until("PostgreSQL has recovered", || starts() > before);
    }

    pub fn log(&self) -> String {
        self.daemon.log()
    }

    /// The path of a file that `certificates::create` wrote.
    pub fn file(&self, name: &str) -> PathBuf {
        self.daemon.folder.join(name)
    }
}

pub struct Session(pub Client);

impl Session {
    pub fn open(port: u16, database: &str) -> Self {
        let mut config = Config::new();
        config.user("weir").password(PASSWORD).dbname(database);
        block_on(async {
            let stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let (client, driver) = config.connect_raw(stream, NoTls).await.unwrap();
            tokio::spawn(driver);
            Self(client)
        })
    }

    /// Returns each row of the results, with `|` between its values.
    #[track_caller]
    pub fn run(&self, statements: &str) -> Vec<String> {
        let row = |message| match message {
            SimpleQueryMessage::Row(row) => Some(
                Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("null"))).join("|"),
            ),
            _ => None,
        };
        block_on(self.0.simple_query(statements))
            .unwrap()
            .into_iter()
            .filter_map(row)
            .collect()
    }
}

pub struct Database {
    pub name: String,
    pub port: u16,
    pub(crate) session: Session,
}

impl Database {
    pub fn with(statements: &str) -> Self {
        Self::on(Postgres::shared(), statements)
    }

    pub fn on(server: &Postgres, statements: &str) -> Self {
        let (name, port) = (fresh_identifier(), server.port);
        Session::open(port, "postgres").run(&format!("CREATE DATABASE {name}"));
        let session = Session::open(port, &name);
        session.run(&format!(
            "SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 1; {statements}"
        ));
        Self {
            name,
            port,
            session,
        }
    }

    #[track_caller]
    pub fn run(&self, statements: &str) -> Vec<String> {
        self.session.run(statements)
    }

    pub fn session(&self) -> Session {
        Session::open(self.port, &self.name)
    }

    pub fn url_at(&self, port: u16) -> String {
        format!("postgres://weir:{PASSWORD}@127.0.0.1:{port}/{}", self.name)
    }

    /// The keys that a source and a sink share.
    pub fn keys(&self) -> String {
        self.keys_at(self.port)
    }

    pub fn keys_at(&self, port: u16) -> String {
        format!("type = 'postgres'\nurl = '{}'", self.url_at(port))
    }
}
