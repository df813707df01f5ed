//! Makes the HTTP source, the HTTP sink and the reply from their manifest keys.

use weir_core::{Layout, Sink, Source, SourceDescriptor, SourceOverlap};
use weir_manifest::{Endpoint, Key, Problem, WriterSchema};

use super::{
    config::{HttpSinkConfig, HttpSourceConfig, ReplyConfig},
    reply::ReplySink,
    sink::{HttpSink, plan_server},
    source::{HttpSource, is_loopback, source_fields},
};
use crate::common::{BuildContext, SinkConfig, SourceConfig, source_keys};

impl SourceConfig for HttpSourceConfig {
    fn build(&self, key: &Key, context: BuildContext<'_>) -> Result<Box<dyn Source>, Problem> {
        Ok(Box::new(HttpSource::plan(self, key, context)?))
    }

    fn offline_descriptor(&self, _: BuildContext<'_>) -> Result<SourceDescriptor, Problem> {
        Ok(source_fields(self.format))
    }
}

impl SinkConfig for HttpSinkConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        Ok(Box::new(HttpSink::plan(self, key, layout, context)?))
    }

    fn schemas(&self) -> Vec<(&'static str, Option<&WriterSchema>)> {
        vec![("schema", self.schema.as_deref())]
    }

    fn dead_letter_sink(&self, key: &Key, _: BuildContext<'_>) -> Result<Box<dyn Sink>, Problem> {
        Err(no_dead_letters(key))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        _: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        Err(no_dead_letters(key))
    }

    fn source_overlap(
        &self,
        key: &Key,
        _: Option<&Layout>,
        context: BuildContext<'_>,
    ) -> Option<SourceOverlap> {
        let source: &HttpSourceConfig = source_keys(context.manifest)?;
        let at = Endpoint::try_from(source.listen.clone()).ok()?;
        let to = plan_server(self, key, context).ok()?.server.remote.endpoint;
        let is_everywhere = ["0.0.0.0", "::"].contains(&at.host());
        let is_own = at == to || (is_everywhere && at.port == to.port && is_loopback(to.host()));
        let problem = key
            .join("url")
            .problem("the step would wait for its own answer");
        is_own.then(|| SourceOverlap {
            problem: problem.fix("send to another step, or use a further child"),
            allows_records: false,
        })
    }
}

impl SinkConfig for ReplyConfig {
    fn build(
        &self,
        key: &Key,
        layout: &Layout,
        context: BuildContext<'_>,
    ) -> Result<Box<dyn Sink>, Problem> {
        let Some(source) = source_keys::<HttpSourceConfig>(context.manifest) else {
            let problem = key
                .join("type")
                .problem("only an `http` source has requests to answer");
            return Err(problem.fix("use a sink such as \"file\""));
        };
        let replies = source.replies.clone();
        Ok(Box::new(ReplySink::plan(
            self, replies, key, layout, context,
        )?))
    }

    fn dead_letter_sink(&self, key: &Key, _: BuildContext<'_>) -> Result<Box<dyn Sink>, Problem> {
        Err(no_dead_letters(key))
    }

    fn dead_letter_source(
        &self,
        key: &Key,
        _: BuildContext<'_>,
    ) -> Result<Box<dyn Source>, Problem> {
        Err(no_dead_letters(key))
    }
}

fn no_dead_letters(key: &Key) -> Problem {
    let problem = key
        .join("type")
        .problem("dead letters could not be read back from this");
    problem.fix("use a file or a broker")
}
