//! Sources and sinks. Each moves messages and says whether a fault is passing or permanent; what
//! to do about it is the pipeline's business.

#[cfg(feature = "amqp")]
mod amqp;
mod body;
mod confine;
#[cfg(feature = "file")]
mod file;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(any(feature = "amqp", feature = "kafka"))]
mod setting;
#[cfg(feature = "tls")]
mod tls;

use weir_manifest::{self as manifest, Endpoint, Key, Manifest, Problem, Target};
use weir_pipeline::{Checkpoint, Folder, Layout, Offer, Sink, Source};

/// The step that a connector works for.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub step: &'a str,
    pub tenant: Option<&'a str>,
    pub folder: &'a Folder,
    /// All that a tenant may connect to. `None` for a step that is no tenant's.
    pub connect: Option<&'a [Endpoint]>,
    pub checkpoint: Option<&'a Checkpoint>,
    pub manifest: &'a Manifest,
    /// The source will not be read, and need not be there.
    pub is_unread: bool,
}

impl<'a> Context<'a> {
    /// For a step that is trusted, and keeps no checkpoint.
    pub fn new(step: &'a str, folder: &'a Folder, manifest: &'a Manifest) -> Self {
        Self {
            step,
            folder,
            tenant: None,
            connect: None,
            checkpoint: None,
            manifest,
            is_unread: false,
        }
    }

    /// What a broker knows the step as. Two tenants' steps may have the same name.
    #[cfg(any(feature = "amqp", feature = "kafka"))]
    fn full_name(self) -> String {
        let tenant = self.tenant.map(|tenant| format!("{tenant}."));
        tenant.unwrap_or_default() + self.step
    }

    pub fn source(self) -> Result<Box<dyn Source>, Problem> {
        let key = Key::new("source");
        confine::admit_connector(self.connect, (&self.manifest.source).into(), &key)?;
        match &self.manifest.source {
            #[cfg(feature = "file")]
            manifest::Source::File(config) => file::source(config, &key, self),
            #[cfg(feature = "amqp")]
            manifest::Source::Amqp(config) => amqp::source(config, &key, self),
            #[cfg(feature = "kafka")]
            manifest::Source::Kafka(config) => kafka::source(config, &key, self),
            #[allow(unreachable_patterns, reason = "reachable without some feature")]
            _ => Err(left_out(&key)),
        }
    }

    /// What `[fields]` can take from the source, whatever its address is.
    pub fn fields_on_offer(self) -> Result<Offer, Problem> {
        match &self.manifest.source {
            #[cfg(feature = "amqp")]
            manifest::Source::Amqp(_) => Ok(amqp::fields_on_offer()),
            #[cfg(feature = "kafka")]
            manifest::Source::Kafka(_) => Ok(kafka::fields_on_offer()),
            _ => Ok(self.source()?.offer().clone()),
        }
    }

    pub fn sink(self, to: &Target, key: &Key, layout: &Layout) -> Result<Box<dyn Sink>, Problem> {
        confine::admit_connector(self.connect, to.into(), key)?;
        match to {
            #[cfg(feature = "file")]
            Target::File(config) => file::sink(config, key, layout, self),
            #[cfg(feature = "amqp")]
            Target::Amqp(config) => amqp::sink(config, key, layout, self),
            #[cfg(feature = "kafka")]
            Target::Kafka(config) => kafka::sink(config, key, layout, self),
            _ => Err(left_out(key)),
        }
    }

    /// Reads back what was sent to `to`.
    pub fn dead_letters(self, to: &Target, key: &Key) -> Result<Box<dyn Source>, Problem> {
        match to {
            #[cfg(feature = "file")]
            Target::File(config) => file::dead_letters(config, key, self),
            #[cfg(feature = "amqp")]
            Target::Amqp(config) => amqp::dead_letters(config, key, self),
            #[cfg(feature = "kafka")]
            Target::Kafka(config) => kafka::dead_letters(config, key, self),
            _ => Err(left_out(key)),
        }
    }
}

fn left_out(key: &Key) -> Problem {
    key.join("type")
        .problem("this connector was left out of this build of Weir")
        .fix("build it with the default features")
}
