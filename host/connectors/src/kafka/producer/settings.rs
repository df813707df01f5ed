//! What one sink writes, and where.

use futures::executor::block_on;
use rdkafka::{
    admin::{AdminClient, AdminOptions, ResourceSpecifier},
    client::DefaultClientContext,
};
use tokio_util::sync::CancellationToken;
use weir_core::ConnectorError;
use weir_manifest::Size;

use super::record::RecordEncoder;
use crate::kafka::client::cluster::{Cluster, REQUEST_TIMEOUT};

pub(crate) struct ProducerSettings {
    pub cluster: Cluster,
    pub encoder: RecordEncoder,
    pub max_message_size: Size,
}

impl ProducerSettings {
    /// False too if the topic comes from a field, or the login may not ask. This blocks the thread.
    pub(super) fn has_compacted_topic(&self) -> Result<bool, ConnectorError> {
        let (cluster, Some(name)) = (&self.cluster, self.encoder.fixed_topic.as_deref()) else {
            return Ok(false);
        };
        let (errors, never) = (cluster.errors("the sink"), CancellationToken::new());
        let admin = cluster.create::<_, AdminClient<_>>(DefaultClientContext, &never)?;
        cluster.metadata(admin.inner(), Some(name), &errors, &never, || {})?;
        let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
        let found = block_on(admin.describe_configs([&ResourceSpecifier::Topic(name)], &options));
        let config = found.ok().and_then(|mut it| it.pop()?.ok());
        let policy = config.and_then(|it| it.get("cleanup.policy")?.value.clone());
        Ok(policy.is_some_and(|it| it.contains("compact")))
    }
}
