//! The source of a redrive: it reads a step's dead letters, and yields the messages in them.
//!
//! A dead letter is acknowledged, and so removed, like any message: once its records are delivered,
//! or once it has failed again and its new dead letter is stored.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use weir_core::{
    Closed, ConnectorError, Disposition, Messages, Positions, ReadOptions, RowFailure, Source,
    SourceDescriptor, SourceEvent, SourceReader, lock,
    records::{ColumnBuilder, Field, FieldType, Records, Value},
};
use weir_formats::dead_letter::DeadLetter;

use super::redriven::Redriven;

/// The column that holds the dead letter that each message came from.
pub(super) fn dead_letter_field() -> Field {
    Field::new("weir_dead_letter", FieldType::Binary)
}

pub(crate) struct RedriveSource {
    descriptor: SourceDescriptor,
    dead_letters: Box<dyn Source>,
    restorer: Arc<Restorer>,
}

impl RedriveSource {
    /// It has the fields of `original`, the step's own source, and behaves like `dead_letters`.
    pub fn new(step: &str, original: Box<dyn Source>, dead_letters: Box<dyn Source>) -> Self {
        let store = dead_letters.descriptor();
        let descriptor = SourceDescriptor {
            description: format!("the dead letters in {}", store.description),
            dead_letter_fields: vec![dead_letter_field()],
            position_unit: store.position_unit,
            max_unsettled: store.max_unsettled,
            unsettled_note: store.unsettled_note,
            transactional: store.transactional,
            volatile: false,
            is_listener: false,
            settles_after_error: false,
            has_offsets: store.has_offsets,
            ..original.descriptor().clone()
        };
        let restorer = Arc::new(Restorer {
            step: step.to_owned(),
            can_put_back: store.stores_only_body,
            original: Mutex::new(original),
        });
        Self {
            descriptor,
            dead_letters,
            restorer,
        }
    }
}

#[async_trait]
impl Source for RedriveSource {
    fn descriptor(&self) -> &SourceDescriptor {
        &self.descriptor
    }

    async fn connect(
        &mut self,
        options: &ReadOptions,
    ) -> Result<Box<dyn SourceReader>, ConnectorError> {
        let only_bodies = ReadOptions {
            fields: vec![Field::new("message", FieldType::Binary)],
            ..options.clone()
        };
        let mut redriven = None;
        if let Some(transactions) = &options.transactions
            && !self.descriptor.has_offsets
        {
            redriven = Some(Redriven::claim(&self.restorer.step, &**transactions).await?);
        }
        Ok(Box::new(RedriveReader {
            redriven,
            dead_letters: self.dead_letters.connect(&only_bodies).await?,
            restorer: self.restorer.clone(),
            fields: options.fields.clone(),
            position_unit: self.descriptor.position_unit,
            deferred_error: None,
        }))
    }
}

struct RedriveReader {
    dead_letters: Box<dyn SourceReader>,
    /// With exactly-once delivery, unless the transaction can hold the offsets of the dead letters.
    redriven: Option<Redriven>,
    restorer: Arc<Restorer>,
    fields: Vec<Field>,
    position_unit: &'static str,
    /// For a message that is not a dead letter. It is returned after the dead letters before it.
    deferred_error: Option<ConnectorError>,
}

impl RedriveReader {
    fn parse(&mut self, mut messages: Messages) -> Result<Messages, ConnectorError> {
        let bodies = (0..messages.count()).map(|row| messages.records.value(0, row).to_bytes());
        let mut letters: Vec<_> = bodies.map(|body| DeadLetter::parse(&body)).collect();
        let foreign = (letters.iter().enumerate())
            .find_map(|(row, it)| Some((row, it.as_ref().err()?)))
            .filter(|_| !self.restorer.can_put_back);
        if let Some((row, cause)) = foreign {
            let (unit, position) = (self.position_unit, &messages.positions[row]);
            let error = ConnectorError::Permanent(format!(
                "{unit} {position} {cause}; take it out, or set the offset past it"
            ));
            if row == 0 {
                return Err(error);
            }
            self.deferred_error = Some(error);
            messages = messages.slice(0, row);
            letters.truncate(row);
        }
        Ok(self.restorer.restore(messages, &letters, &self.fields))
    }
}

#[async_trait]
impl SourceReader for RedriveReader {
    async fn read(&mut self, max: usize) -> Result<SourceEvent, ConnectorError> {
        if let Some(error) = self.deferred_error.take() {
            return Err(error);
        }
        loop {
            let letters = match (self.dead_letters.read(max).await?, &mut self.redriven) {
                (SourceEvent::Messages(letters), Some(redriven)) => redriven.admit(letters),
                (SourceEvent::Messages(letters), None) => letters,
                (SourceEvent::End, Some(redriven)) => {
                    redriven.end();
                    return Ok(SourceEvent::End);
                }
                (other, _) => return Ok(other),
            };
            if letters.count() > 0 {
                return self.parse(letters).map(SourceEvent::Messages);
            }
        }
    }

    fn positions(&self, count: usize) -> Result<Positions, ConnectorError> {
        match &self.redriven {
            Some(redriven) => Ok(redriven.positions(count)),
            None => self.dead_letters.positions(count),
        }
    }

    async fn end_transaction(&mut self) -> Result<Option<Messages>, ConnectorError> {
        let letters = self.dead_letters.end_transaction().await?;
        letters.map(|it| self.parse(it)).transpose()
    }

    async fn settle(
        &mut self,
        count: usize,
        disposition: Disposition,
    ) -> Result<(), ConnectorError> {
        let count = self.redriven.as_mut().map_or(count, |it| it.settle(count));
        self.dead_letters.settle(count, disposition).await
    }

    async fn close(mut self: Box<Self>) -> Result<Closed, ConnectorError> {
        if let Some(count @ 1..) = self.redriven.as_mut().map(|it| it.settle(0)) {
            (self.dead_letters.settle(count, Disposition::Acknowledge)).await?;
        }
        self.dead_letters.close().await
    }
}

/// Rebuilds messages from their dead letters.
struct Restorer {
    step: String,
    /// Whether something that is not a dead letter can be written back unchanged. A broker's
    /// message would lose its metadata.
    can_put_back: bool,
    /// The step's own source. It is never connected.
    original: Mutex<Box<dyn Source>>,
}

impl Restorer {
    fn restore(
        &self,
        mut messages: Messages,
        letters: &[Result<DeadLetter, String>],
        fields: &[Field],
    ) -> Messages {
        let source = lock(&self.original);
        let stored_fields = &source.descriptor().dead_letter_fields;
        let mut defects = Vec::new();
        let mut defect =
            |row: usize, cause: &str| defects.push(RowFailure::new(row, format!("it {cause}")));
        // The last field is `dead_letter_field`, because the encoder is planned last.
        let fields = &fields[..fields.len() - 1];
        for (row, letter) in letters.iter().enumerate() {
            let checked = match letter {
                // A step with state sends it on, whatever is said of it here.
                Ok(it) if it.step == self.step && it.record.is_some() => {
                    Err("holds a record from when the step kept state".to_owned())
                }
                Ok(it) if it.step == self.step => it.check_names(fields, stored_fields),
                Ok(it) => Err(format!("belongs to step `{}`", it.step)),
                Err(cause) => Err(cause.clone()),
            };
            checked.unwrap_or_else(|cause| defect(row, &cause));
        }
        let stored = stored_fields.iter().map(|field| {
            let mut column = ColumnBuilder::new(field.kind, letters.len());
            for (row, letter) in letters.iter().enumerate() {
                match letter.as_ref().map(|it| it.push_field(field, &mut column)) {
                    Ok(Ok(())) => continue,
                    Ok(Err(cause)) => defect(row, &cause),
                    Err(_) => {}
                }
                column.push(Value::Null);
            }
            column.finish()
        });
        let stored = Records::new(letters.len(), stored.collect());

        let (restored, unreadable) = source.restore_fields(&stored, fields);
        messages.records = restored.with_columns([messages.records.columns()[0].clone()]);
        messages.defects = [unreadable, defects].concat();
        messages
    }
}
