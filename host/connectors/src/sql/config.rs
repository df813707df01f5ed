//! The keys of `type = "postgres"`, `"postgres-cdc"`, `"mssql"`, `"oracle"` and `"trino"`.

use std::{path::PathBuf, time::Duration};

use schemars::JsonSchema;
use serde::Deserialize;
use weir_manifest::{Count, Key, Names, Period, Problem, Secret, Tls, defaults::count};

use crate::common::keys::connector_keys;

connector_keys! {
    ConnectionKeys {
        /// The server and its database, such as `postgres://HOST:5432/DATABASE`.
        url: Secret,
        /// Default: the one in `url`.
        username: Option<String>,
        /// Default: the one in `url`.
        password: Option<Secret>,
        tls: Option<Tls>,
        /// The time zone of timestamps that are stored without one, such as `Europe/Oslo`. Default:
        /// UTC.
        timezone: Option<String>,
        /// How long the server may stay silent during a statement; 0 is for ever. Default: 10
        /// minutes.
        timeout: Option<Period>,
    }

    SqlSourceConfig {
        /// `NAME` or `SCHEMA.NAME`, with letter case and quotes as in SQL.
        pub table: Option<String>,
        /// A `SELECT` statement, instead of `table`.
        pub query: Option<String>,
        /// An SQL condition that rows must meet.
        #[serde(rename = "where")]
        pub condition: Option<String>,
        /// A column that increases with each new row, such as an id or the time of insertion.
        pub cursor: Option<String>,
        /// The columns that identify a row. Default: the primary key of `table`.
        pub key: Option<Names>,
        /// Skip rows whose `cursor`, which must be a time, is earlier than this. It is a time,
        /// `start` for the step's first start, or a duration before that start, such as `24h`.
        pub since: Option<String>,
        /// Columns that are not read.
        pub omit: Option<Names>,
        /// Keep running, and look for new rows this often. Default: read once, and end.
        pub poll: Option<Period>,
        /// Wait until nothing has changed for this long, and then read once.
        pub quiet: Option<Period>,
        /// How long a row may take to appear, or its transaction to begin, after a row with a
        /// higher `cursor` has appeared. Default: 30 seconds.
        pub late: Option<Period>,
        /// What to do when unread rows turn up behind the checkpoint. Default: `fail`.
        pub behind: Option<Behind>,
        /// How many rows one statement asks for, when there is a `cursor`; at most 10,000,000.
        #[serde(default = "count::<100_000>")]
        pub page_size: Count,
        /// Trino's catalog.
        pub catalog: Option<String>,
        /// Trino's schema.
        pub schema: Option<String>,
        /// Trino's client tags, which choose a resource group.
        pub tags: Option<Names>,
        /// A bearer token for Trino, instead of `password`.
        pub token: Option<Secret>,
        /// The folder of an Oracle wallet, for TLS.
        pub wallet: Option<PathBuf>,
        /// The password of `wallet`.
        pub wallet_password: Option<Secret>,
    }

    /// The rows of PostgreSQL tables, and then every change to them.
    PostgresCdcSourceConfig {
        /// Up to 1,000 tables, each `NAME` or `SCHEMA.NAME`, with letter case and quotes as in SQL.
        pub tables: Vec<String>,
    }

    /// Insert into a PostgreSQL table.
    PostgresSinkConfig {
        /// `NAME` or `SCHEMA.NAME`. Each field goes into the column of its name.
        pub table: String,
        /// The columns of a unique index. A record whose key already exists updates that row.
        pub key: Option<Names>,
        /// A column that increases with each change to a row. A record never replaces a row that
        /// has a higher value.
        pub version: Option<String>,
        /// Lets records delete rows. It needs `key`.
        pub delete: Option<Delete>,
    }
}

/// Which records delete rows.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delete {
    /// A field, which goes into no column. If it is true or `delete`, the record deletes the row with
    /// its `key`, and if it is `truncate`, all rows. Other text must be `read`, `insert` or `update`.
    pub field: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Behind {
    /// Fail the step, on every start until the checkpoint is reset.
    #[default]
    Fail,
    /// Report a gap, and continue without those rows.
    Skip,
}

impl ConnectionKeys {
    pub(super) fn timeout(&self) -> Duration {
        let timeout = self.timeout.unwrap_or(Period::seconds(600));
        timeout.nonzero().unwrap_or(Duration::MAX)
    }
}

impl SqlSourceConfig {
    /// Refuses the keys that belong to a database other than `kind`.
    pub(super) fn refuse_keys_of_others(&self, kind: &str, key: &Key) -> Result<(), Problem> {
        let keys = [
            ("catalog", "trino", self.catalog.is_some()),
            ("schema", "trino", self.schema.is_some()),
            ("tags", "trino", self.tags.is_some()),
            ("token", "trino", self.token.is_some()),
            ("wallet", "oracle", self.wallet.is_some()),
            ("wallet_password", "oracle", self.wallet_password.is_some()),
        ];
        let Some((name, owner, _)) = keys.iter().find(|it| it.2 && it.1 != kind) else {
            return Ok(());
        };
        let cause = format!("only `{owner}` has `{name}`");
        let problem = key.join(name).problem(cause);
        Err(problem.fix("remove it; a schema goes before the name in `table`"))
    }
}
