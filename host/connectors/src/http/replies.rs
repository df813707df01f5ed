//! Where a reply's records wait until the source answers their request.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use http::{HeaderMap, StatusCode};
use weir_core::lock;
use weir_manifest::Size;

/// The source's native field that has the id of a message's [`ReplySlot`].
pub(super) const REQUEST_FIELD: &str = "weir_request";

const MAX_REPLY: Size = Size::mebibytes(16);

#[derive(Clone, Default)]
pub(super) struct Replies(Arc<Mutex<Slots>>);

#[derive(Default)]
struct Slots {
    /// Ids are never reused, so a late record cannot reach another request.
    last_id: i64,
    open: HashMap<i64, Slot>,
}

struct Slot {
    wants_lines: bool,
    reply: Option<Reply>,
}

/// The status and the headers are those of the first record.
pub(super) struct Reply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// For a body of one record, if `headers` has none.
    pub content_type: &'static str,
    pub body: Vec<u8>,
    /// The body has a line for each record.
    pub is_lines: bool,
}

impl Reply {
    fn end_line(&mut self) -> Result<(), String> {
        if !self.is_lines {
            if !str::from_utf8(&self.body).is_ok_and(|it| !it.contains('\n')) {
                return Err(
                    "a reply of several records needs each to be one line of text".to_owned(),
                );
            }
            self.body.push(b'\n');
            self.is_lines = true;
        }
        Ok(())
    }
}

impl Replies {
    /// With `wants_lines`, even a single record is ended as a line.
    pub fn open(&self, wants_lines: bool) -> ReplySlot {
        let mut slots = lock(&self.0);
        slots.last_id += 1;
        let (id, reply) = (slots.last_id, None);
        slots.open.insert(id, Slot { wants_lines, reply });
        let replies = self.clone();
        ReplySlot { id, replies }
    }

    /// Adds one record to the reply of request `id`, unless that has been answered.
    pub fn add(&self, id: i64, mut record: Reply) -> Result<(), String> {
        let mut slots = lock(&self.0);
        let Some(slot) = slots.open.get_mut(&id) else {
            return Ok(());
        };
        if slot.reply.as_ref().map_or(0, |it| it.body.len()) + record.body.len() > MAX_REPLY.0 {
            return Err(format!("the reply would be larger than {MAX_REPLY}"));
        }
        if slot.wants_lines || slot.reply.is_some() {
            record.end_line()?;
        }
        match &mut slot.reply {
            Some(reply) => {
                reply.end_line()?;
                reply.body.extend(record.body);
            }
            None => slot.reply = Some(record),
        }
        Ok(())
    }
}

/// Collects the reply to one request, until it is dropped.
pub(super) struct ReplySlot {
    pub id: i64,
    replies: Replies,
}

impl ReplySlot {
    pub fn take(&self) -> Option<Reply> {
        lock(&self.replies.0).open.get_mut(&self.id)?.reply.take()
    }
}

impl Drop for ReplySlot {
    fn drop(&mut self) {
        lock(&self.replies.0).open.remove(&self.id);
    }
}
