//! The states of one call. Each is read at its first event, and written once after the last.

use std::mem;

use super::call::Call;
use crate::{
    Error, Result, Timestamp,
    bindings::{
        keyed::contract::States,
        records::{Batch, FieldType},
    },
    column::{Cell, Reader, Writer},
    emit::ToRow,
    input::{Found, FromRow, Input},
    results::RowWriter,
};

#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a keyed child's state",
    note = "it needs `#[derive(Default, Record)]`, and fields that borrow nothing"
)]
pub trait State: Default + ToRow + for<'a> FromRow<'a> {}

impl<S: Default + ToRow + for<'a> FromRow<'a>> State for S {}

enum Held<S> {
    Nothing,
    /// This row of the call's states.
    Stored(usize),
    Live(S),
    /// As the host would store it.
    Written(Box<Batch>),
}

struct Slot<S> {
    held: Held<S>,
    timer: Option<Timestamp>,
}

pub(super) struct Slots<'c, 'a, S> {
    call: &'c Call<'a>,
    all: Vec<Slot<S>>,
}

impl<'c, 'a, S: State> Slots<'c, 'a, S> {
    pub fn new(call: &'c Call<'a>) -> Self {
        let mut all = Vec::new();
        all.resize_with(call.keys.rows, || Slot {
            held: Held::Nothing,
            timer: None,
        });
        let timers = Reader::new(&call.states.timers, FieldType::Timestamp);
        for (row, &slot) in call.states.slots.iter().enumerate() {
            let slot = &mut all[slot as usize];
            slot.held = Held::Stored(row);
            // An earlier build may have set a timer that this one has no method for.
            if let (Cell::Integer(at), true) = (timers.get(row), call.layout.has_timers) {
                slot.timer = Some(Timestamp(at));
            }
        }
        Self { call, all }
    }

    #[inline]
    pub fn timer(&mut self, slot: usize) -> &mut Option<Timestamp> {
        &mut self.all[slot].timer
    }

    /// The slot's state, which is created if the slot is empty.
    #[inline]
    pub fn state(&mut self, slot: usize) -> Result<&mut S> {
        if !matches!(self.all[slot].held, Held::Live(_)) {
            let state = self.take(slot)?.unwrap_or_default();
            self.put(slot, Some(state));
        }
        match &mut self.all[slot].held {
            Held::Live(state) => Ok(state),
            _ => unreachable!("it was just put there"),
        }
    }

    #[inline]
    pub fn take(&mut self, slot: usize) -> Result<Option<S>> {
        let layout = self.call.layout;
        let state = match mem::replace(&mut self.all[slot].held, Held::Nothing) {
            Held::Nothing => return Ok(None),
            Held::Live(state) => Ok(state),
            Held::Stored(row) => S::read(&self.call.stored, row),
            Held::Written(it) => S::read(&Input::new(&it, &layout.state, layout.location), 0),
        };
        (state.map(Some))
            .map_err(|error| Error::refuse(format_args!("its state cannot be read: {error}")))
    }

    #[inline]
    pub fn put(&mut self, slot: usize, state: Option<S>) {
        self.all[slot].held = state.map_or(Held::Nothing, Held::Live);
    }

    /// Writes the slot's state now, as if the call ended here.
    #[cold]
    pub fn write(&mut self, slot: usize) -> Result<()> {
        let held = &mut self.all[slot].held;
        if let Held::Live(state) = held {
            *held = Held::Written(Box::new(written(state, &self.call.layout.state)?));
        }
        Ok(())
    }

    pub fn finish(self) -> Result<States> {
        let layout = self.call.layout;
        let mut columns = writers(&layout.state);
        let mut timers = Writer::new(FieldType::Timestamp);
        let mut slots = Vec::with_capacity(self.all.len());
        for (slot, Slot { held, timer }) in self.all.into_iter().enumerate() {
            match held {
                Held::Nothing => continue,
                Held::Live(state) => write(&state, &mut columns)?,
                Held::Stored(row) => copy(&self.call.stored, row, &mut columns),
                Held::Written(it) => {
                    let written = Input::new(&it, &layout.state, layout.location);
                    copy(&written, 0, &mut columns);
                }
            }
            slots.push(slot as u32);
            timers.push(timer.map_or(Cell::Null, |at| Cell::Integer(at.0)));
        }
        Ok(States {
            values: batch(slots.len(), columns),
            timers: timers.column,
            slots,
        })
    }
}

/// A batch of one row.
pub(super) fn written(state: &impl ToRow, fields: &[Found]) -> Result<Batch> {
    let mut columns = writers(fields);
    write(state, &mut columns)?;
    Ok(batch(1, columns))
}

pub(super) fn batch(rows: usize, columns: Vec<Writer>) -> Batch {
    Batch {
        rows: rows as u32,
        columns: columns.into_iter().map(|it| it.column).collect(),
    }
}

fn writers(fields: &[Found]) -> Vec<Writer> {
    fields.iter().map(|it| Writer::new(it.kind)).collect()
}

#[inline]
fn write(state: &impl ToRow, columns: &mut [Writer]) -> Result<()> {
    RowWriter::write(columns, state)
        .map_err(|error| Error::refuse(format_args!("its state cannot be stored: {error}")))
}

fn copy(from: &Input<'_>, row: usize, columns: &mut [Writer]) {
    for (column, (_, cell)) in columns.iter_mut().zip(from.cells(row)) {
        column.push(cell);
    }
}
