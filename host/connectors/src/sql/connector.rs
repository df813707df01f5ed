//! The four sources, which have the same keys and differ in the database that they connect to.

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{Source, SourceDescriptor, TableSource};
use weir_manifest::{Key, Problem};

use super::{
    config::SqlSourceConfig, fields::declared_fields, lookup::SqlTable, source::SqlSource,
};
use crate::common::{BuildContext, SourceConfig};

macro_rules! sql_sources {
    ($($(#[$doc:meta])* $name:ident: $kind:literal => $plan_database:path;)*) => {$(
        $(#[$doc])*
        #[cfg(feature = $kind)]
        #[derive(Deserialize, JsonSchema)]
        #[serde(transparent)]
        // The keys are inlined, because a `$ref` to a closed object would forbid the key `type`.
        pub struct $name(#[schemars(schema_with = "SqlSourceConfig::json_schema")] SqlSourceConfig);

        #[cfg(feature = $kind)]
        impl SourceConfig for $name {
            fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
                self.0.refuse_keys_of_others($kind, key)?;
                let database = $plan_database(&self.0, key, context)?;
                Ok(Box::new(SqlSource::plan(database, &self.0, key, context)?))
            }

            fn table(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn TableSource>, Problem> {
                self.0.refuse_keys_of_others($kind, key)?;
                let plan_source = |config: &SqlSourceConfig, context: BuildContext<'_>| {
                    SqlSource::plan($plan_database(config, key, context)?, config, key, context)
                };
                Ok(Box::new(SqlTable::plan(&self.0, key, context, plan_source)?))
            }

            fn offline_descriptor(&self, context: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
                declared_fields(context.manifest)
            }
        }
    )*};
}

sql_sources! {
    /// A table or query of PostgreSQL.
    PostgresSourceConfig: "postgres" => super::postgres::Postgres::plan_source;
    /// A table or query of Microsoft SQL Server.
    MssqlSourceConfig: "mssql" => super::mssql::Mssql::plan;
    /// A table or query of Oracle Database.
    OracleSourceConfig: "oracle" => super::oracle::Oracle::plan;
    /// A table or query of Trino.
    TrinoSourceConfig: "trino" => super::trino::Trino::plan;
}
