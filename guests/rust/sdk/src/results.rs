//! Gathers one batch's records and refusals into the contract's outcome.

use std::collections::BTreeMap;

use crate::{
    Error, ErrorKind, Result, ToValue,
    bindings::{
        contract::{Emitted, Outcome, Output, Refusal},
        records::Batch,
    },
    column::{Cell, Reader, Writer},
    emit::ToRow,
    input::Input,
};

pub struct Results {
    pub(crate) outputs: Vec<Gathered>,
    pub(crate) refused: BTreeMap<u32, Error>,
    /// What fails the whole batch.
    pub(crate) failure: Option<Error>,
    pub(crate) stop: Option<String>,
}

pub(crate) struct Gathered {
    pub declared: Output,
    pub columns: Vec<Writer>,
    pub origins: Vec<Option<u32>>,
}

pub struct RowWriter<'a> {
    columns: &'a mut [Writer],
    result: Result<()>,
}

impl RowWriter<'_> {
    #[inline]
    pub(crate) fn write(columns: &mut [Writer], record: &impl ToRow) -> Result<()> {
        let result = Ok(());
        let mut row = RowWriter { columns, result };
        record.write(&mut row);
        row.result
    }

    /// Continues after a failure, so that all columns keep the same length.
    #[inline]
    pub fn put(&mut self, column: usize, name: &str, value: &impl ToValue) {
        if let Err(error) = value.write(&mut self.columns[column]) {
            self.columns[column].push(Cell::Null);
            self.result = Err(error.in_field(name));
        }
    }
}

impl Results {
    pub(crate) fn new(outputs: Vec<Output>) -> Self {
        let gathered = |declared: Output| Gathered {
            columns: (declared.fields.iter().map(|it| Writer::new(it.type_))).collect(),
            origins: Vec::new(),
            declared,
        };
        Self {
            outputs: outputs.into_iter().map(gathered).collect(),
            refused: BTreeMap::new(),
            failure: None,
            stop: None,
        }
    }

    #[inline]
    pub fn write(&mut self, output: usize, origin: Option<u32>, record: &impl ToRow) -> Result<()> {
        let output = &mut self.outputs[output];
        output.origins.push(origin);
        RowWriter::write(&mut output.columns, record)
    }

    pub(crate) fn fail(&mut self, origin: Option<u32>, error: Error) {
        match (origin, error.kind()) {
            (Some(row), ErrorKind::Refuse | ErrorKind::Retry) => {
                self.refused.entry(row).or_insert(error);
            }
            _ => drop(self.failure.get_or_insert(error)),
        }
    }

    pub(crate) fn finish(self, input: &Input<'_>) -> Result<Outcome> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        let outputs = self.outputs.into_iter().map(|it| it.finish(&self.refused));
        let refusal = |(&row, error): (&u32, &Error)| Refusal {
            row,
            retry: error.kind() == ErrorKind::Retry,
            reason: input.reason(error, [row as usize]),
        };
        Ok(Outcome {
            outputs: outputs.collect(),
            refused: self.refused.iter().map(refusal).collect(),
            stop: self.stop,
        })
    }
}

impl Gathered {
    /// The records that did not come from a refused row.
    pub fn standing(&self, refused: &BTreeMap<u32, Error>) -> Vec<usize> {
        let stands = |at: &usize| self.origins[*at].is_none_or(|row| !refused.contains_key(&row));
        (0..self.origins.len()).filter(stands).collect()
    }

    fn finish(mut self, refused: &BTreeMap<u32, Error>) -> Emitted {
        if !refused.is_empty() {
            let standing = self.standing(refused);
            for (column, field) in self.columns.iter_mut().zip(&self.declared.fields) {
                let all = std::mem::replace(column, Writer::new(field.type_));
                let reader = Reader::new(&all.column, field.type_);
                standing.iter().for_each(|&at| column.push(reader.get(at)));
            }
            self.origins = standing.iter().map(|&at| self.origins[at]).collect();
        }
        Emitted {
            records: Batch {
                rows: self.origins.len() as u32,
                columns: self.columns.into_iter().map(|it| it.column).collect(),
            },
            origins: self.origins.into_iter().collect(),
        }
    }
}
