//! From the sink's manifest keys to its sinks and its redrive source.

use weir_core::{Layout, Sink, Source, TransactionalSinks};
use weir_manifest::{Key, Problem};

use super::{dead_letter, sink::PostgresSink, transactions::SinkDatabase};
use crate::{
    common::{BuildContext, SinkConfig, own_sinks},
    sql::config::PostgresSinkConfig,
};

impl SinkConfig for PostgresSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let sink = PostgresSink::plan(self, key, layout, context)?;
        if sink.overwrites_blindly() && !context.may_overwrite {
            let problem = key
                .join("key")
                .problem("a redrive could put an old record over a newer row");
            return Err(problem.fix(match self.delete {
                Some(_) => "redrive with `--overwrite`",
                None => "set `version` to a column that rises with each change, or redrive with `--overwrite`",
            }));
        }
        Ok(Box::new(sink))
    }

    fn dead_letter_sink(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let mut sink = PostgresSink::plan(self, key, &Layout::of_dead_letters(), context)?;
        sink.check_column = dead_letter::check_column;
        Ok(Box::new(sink))
    }

    fn transactional_sinks(
        &self,
        sinks: &[(Key, &dyn Sink)],
        context: BuildContext<'_>,
    ) -> Result<TransactionalSinks, Problem> {
        let database = SinkDatabase::plan(&own_sinks(sinks), context)?;
        Ok(TransactionalSinks::OfDatabase(Box::new(database)))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        dead_letter::source(self, key, context)
    }
}
