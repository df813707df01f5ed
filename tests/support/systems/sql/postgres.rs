//! PostgreSQL tables, as the source and the sinks.

use std::cell::RefCell;

use tempfile::TempDir;

use super::table::{FOLLOW_KEYS, TEXT_FIELDS};
use crate::{
    Proxy, Signal, block_on,
    servers::postgres::{Database, Postgres, Session},
    systems::system::{DEAD, IN, OUT, System, state_variables},
};

/// Each destination is a table.
pub struct Tables {
    pub database: Database,
    /// Opened again after a restart.
    session: RefCell<Session>,
    /// Only if it belongs to this test alone.
    server: Option<Postgres>,
    proxies: [Proxy; 2],
    state: TempDir,
    /// The source reads the log, and does not poll.
    reads_log: bool,
}

impl Default for Tables {
    fn default() -> Self {
        Self::on(Postgres::shared())
    }
}

impl Tables {
    /// On a server that can be restarted.
    pub fn on_own_server() -> Self {
        let server = Postgres::start();
        let tables = Self::on(&server);
        Self {
            server: Some(server),
            ..tables
        }
    }

    /// With a source of type `postgres-cdc`.
    pub fn with_changes() -> Self {
        Self {
            reads_log: true,
            ..Self::on(Postgres::shared_logical())
        }
    }

    pub fn with_changes_on_own_server() -> Self {
        let server = Postgres::start_logical();
        let tables = Self::on(&server);
        Self {
            server: Some(server),
            reads_log: true,
            ..tables
        }
    }

    fn on(server: &Postgres) -> Self {
        let create =
            |it| format!("CREATE TABLE {it}_rows (id bigserial PRIMARY KEY, message bytea);");
        let database = Database::on(server, &[IN, OUT, DEAD].map(create).concat());
        Self {
            session: database.session().into(),
            server: None,
            reads_log: false,
            proxies: [(); 2].map(|()| Proxy::new(database.port, None)),
            database,
            state: tempfile::tempdir().unwrap(),
        }
    }
}

impl System for Tables {
    fn source(&self) -> String {
        if self.reads_log {
            let url = self.database.url_at(self.proxies[0].port);
            return format!("type = 'postgres-cdc'\nurl = '{url}'\ntables = ['{IN}_rows']");
        }
        let keys = self.database.keys_at(self.proxies[0].port);
        format!("{keys}\ntable = '{IN}_rows'\n{FOLLOW_KEYS}")
    }

    fn sink(&self, destination: &str) -> String {
        format!(
            "{}\ntable = '{destination}_rows'",
            self.database.keys_at(self.proxies[1].port)
        )
    }

    fn put(&self, destination: &str, messages: &[Vec<u8>]) {
        let insert = format!("INSERT INTO {destination}_rows (message) SELECT unnest($1::bytea[])");
        block_on(self.session.borrow().0.execute(&insert, &[&messages])).unwrap();
    }

    fn received(&self, destination: &str) -> Vec<Vec<u8>> {
        let select = format!("SELECT message FROM {destination}_rows ORDER BY id");
        let rows = block_on(self.session.borrow().0.query(&select, &[])).unwrap();
        rows.iter().map(|it| it.get(0)).collect()
    }

    fn count(&self, destination: &str) -> usize {
        self.session
            .borrow()
            .run(&format!("SELECT count(*) FROM {destination}_rows"))[0]
            .parse()
            .unwrap()
    }

    fn fields(&self) -> &'static str {
        TEXT_FIELDS
    }

    fn variables(&self) -> Vec<(String, String)> {
        state_variables(&self.state)
    }

    fn proxies(&self) -> Option<&[Proxy; 2]> {
        Some(&self.proxies)
    }

    fn restart(&self, _: Signal) -> bool {
        self.server.iter().for_each(Postgres::crash);
        self.session.replace(self.database.session());
        self.server.is_some()
    }
}
