//! A file and a queue.

use std::sync::Arc;

use async_trait::async_trait;
use tokio::time::sleep;
use weir_core::{records::*, *};
use weir_manifest::Problem;

use super::{
    host::Host,
    log::LogReader,
    world::{SourceKind, World, fields, to_messages},
};
use crate::harness::millis;

pub struct FakeSource {
    host: Host,
    descriptor: SourceDescriptor,
    is_partitioned: bool,
}

impl FakeSource {
    pub fn new(host: Host) -> Self {
        let descriptor = SourceDescriptor {
            fields: fields(),
            dead_letter_fields: fields(),
            defaults: fields().into_iter().map(|it| it.name).collect(),
            position_unit: "message",
            stores_position: host.world.kind == SourceKind::File,
            has_offsets: host.world.kind == SourceKind::Log,
            transactional: host.world.state().is_transactional,
            ..SourceDescriptor::default()
        };
        Self {
            host,
            descriptor,
            is_partitioned: false,
        }
    }
}

#[async_trait]
impl Source for FakeSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    fn keep_state(&mut self, follows_key: bool) -> Result<Option<ChangelogInfo>, Problem> {
        self.is_partitioned = follows_key;
        Ok(
            (self.host.world.kind == SourceKind::Log).then(|| ChangelogInfo {
                description: "the changelog".to_owned(),
                is_partitioned: follows_key,
            }),
        )
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        self.host.maybe_fail()?;
        let (host, fields) = (self.host.clone(), options.fields.clone());
        let position = match host.world.kind {
            SourceKind::Log => {
                return Ok(Box::new(LogReader::new(host, options, self.is_partitioned)));
            }
            SourceKind::File => Some(options.positions.open::<usize>("file").await?),
            SourceKind::Queue => None,
        };
        let acknowledged = host.world.state().offsets[0];
        let next = position
            .as_ref()
            .map_or(acknowledged, |it| it.get().unwrap_or(0));
        Ok(Box::new(Reader {
            host,
            fields,
            position,
            next,
        }))
    }
}

struct Reader {
    host: Host,
    fields: Vec<Field>,
    position: Option<StoredPosition<usize>>,
    next: usize,
}

struct Backlog(World);

impl SourceBacklog for Backlog {
    fn is_caught_up(&self) -> bool {
        self.0.start.elapsed() >= self.0.state().down_until
    }
}

#[async_trait]
impl SourceReader for Reader {
    async fn read(&mut self, most: usize) -> Result<SourceEvent, ConnectorError> {
        let world = &self.host.world;
        loop {
            let events = world.arrived(0, self.next, most);
            if !events.is_empty() {
                self.host.maybe_fail()?;
                let positions = (self.next as u64 + 1..).take(events.len()).map(Into::into);
                self.next += events.len();
                return Ok(SourceEvent::Messages(to_messages(
                    &events,
                    &self.fields,
                    positions.collect(),
                )));
            }
            if self.position.is_some() && self.next == world.state().partitions[0].len() {
                return Ok(SourceEvent::End);
            }
            sleep(millis(20)).await;
        }
    }

    async fn settle(&mut self, count: usize, _: Disposition) -> Result<(), ConnectorError> {
        if let Some(position) = &self.position {
            position.update(|it| *it += count);
        } else {
            self.host.maybe_fail()?;
            self.host.world.state().offsets[0] += count;
        }
        self.host.maybe_fail()
    }

    fn backlog(&self) -> Option<Arc<dyn SourceBacklog>> {
        Some(Arc::new(Backlog(self.host.world.clone())))
    }

    async fn close(self: Box<Self>) -> Result<Closed, ConnectorError> {
        Ok(Closed::Clean)
    }
}
