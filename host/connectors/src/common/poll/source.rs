//! Makes a [`Source`] of a [`Pollable`].

use async_trait::async_trait;
use weir_core::{ConnectorError, ReadOptions, Source, SourceDescriptor, SourceReader};

use super::{PollOptions, Pollable, Schedule, reader::PollingReader};
use crate::common::BuildContext;

pub(crate) struct PollingSource<S> {
    pub descriptor: SourceDescriptor,
    pub pollable: S,
    identity: String,
    schedule: Schedule,
    is_only_poll: bool,
}

impl<S: Pollable> PollingSource<S> {
    /// `identity` names what is read, without any secret. A checkpoint applies to one identity.
    pub fn new(
        pollable: S,
        descriptor: SourceDescriptor,
        identity: String,
        schedule: Schedule,
        context: BuildContext<'_>,
    ) -> Self {
        let unsettled_note = match context.has_checkpoint {
            true => "is read again by the next run, which starts at the checkpoint",
            false => {
                "is read again by the next run, which starts at the beginning without `--state`"
            }
        };
        Self {
            descriptor: SourceDescriptor {
                unsettled_note,
                settles_after_error: true,
                stores_position: true,
                starts_over: !context.has_checkpoint,
                prefetch_can_grow: true,
                ..descriptor
            },
            pollable,
            identity,
            schedule,
            is_only_poll: !context.has_checkpoint && !schedule.follows(),
        }
    }
}

#[async_trait]
impl<S: Pollable> Source for PollingSource<S> {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let stored = options.positions.open(&self.identity).await?;
        let mut poll = PollOptions {
            fields: options.fields.clone(),
            position: stored.get().unwrap_or_default(),
            is_only_poll: self.is_only_poll,
            gaps: options.gaps.clone(),
            positions: options.positions.clone(),
        };
        // Saved before the server is asked, so that a first run that cannot reach it still counts.
        if self.pollable.init_position(&mut poll.position) {
            stored.set(poll.position.clone());
            options.positions.save().await?;
        }
        if self.pollable.init_from_server(&mut poll).await? {
            stored.set(poll.position.clone());
            options.positions.save().await?;
        }
        let poller = self.pollable.open(poll).await?;
        let reader = PollingReader::start(poller, self.schedule, stored);
        Ok(Box::new(reader))
    }
}
