//! Sends one file's messages, with what they do to its cursor as they are settled.

use std::sync::Arc;

use weir_core::{
    Messages,
    records::{Field, Records},
};

use super::{
    fields::{FILE_NAME, file_names},
    files::Files,
    position::{Cursor, FilesPosition},
};
use crate::common::poll::PageSender;

pub(super) struct Outbox<'a> {
    pub files: &'a Files,
    pub fields: &'a [Field],
    pub pages: &'a PageSender<FilesPosition>,
    pub key: u64,
    /// As far as messages have been sent.
    pub cursor: &'a mut Arc<Cursor>,
}

/// What logs and event time call the file.
pub(super) fn partition(cursor: &Cursor) -> Arc<str> {
    format!("`{}`", cursor.file_name()).into()
}

impl Outbox<'_> {
    pub fn is_file_name(&self, field: &Field) -> bool {
        self.files.has_file_name && field.name == FILE_NAME
    }

    /// Sends `messages`, which take the cursor to `after`.
    pub fn send(&mut self, mut messages: Messages, mut after: Cursor) {
        if !self.files.is_single() {
            let partition = Some(partition(self.cursor));
            (messages.positions.iter_mut()).for_each(|it| it.partition.clone_from(&partition));
        }
        if messages.records.columns().len() < self.fields.len() {
            let (rows, mut read) = (messages.count(), messages.records.columns().iter().cloned());
            let columns = self
                .fields
                .iter()
                .filter_map(|it| match self.is_file_name(it) {
                    true => Some(file_names(self.cursor.file_name(), rows)),
                    false => read.next(),
                });
            messages.records = Records::new(rows, columns.collect());
        }
        let lines = Vec::from_iter(messages.positions.iter().map(|it| it.offset));
        after.line = lines.last().copied().unwrap_or(after.line);
        let (key, start, after) = (self.key, self.cursor.start, Arc::new(after));
        *self.cursor = after.clone();
        let advance = move |count: usize, position: &mut FilesPosition| {
            let cursor = match lines[..count].last() {
                Some(&line) if count < lines.len() => Arc::new(Cursor {
                    start,
                    line,
                    done: None,
                    ..Cursor::clone(&after)
                }),
                _ => after.clone(),
            };
            position.files.insert(key, cursor);
        };
        self.pages.blocking_send(messages, advance);
    }

    pub fn update(&mut self, change: impl FnOnce(&mut Cursor)) {
        let mut after = Cursor::clone(self.cursor);
        change(&mut after);
        if after != **self.cursor {
            self.send(Messages::default(), after);
        }
    }
}
