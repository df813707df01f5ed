//! Implements the contract's `input-fields`, `init` and `transform` on top of the author's function.

use std::{any::Any, cell::RefCell};

use serde::de::DeserializeOwned;

use crate::{
    Emit, Emitter, ErrorKind, Result,
    bindings::{
        contract::{Failure, Guest, Outcome, Output, Setup},
        declaration,
        records::{Batch, Field},
    },
    digits,
    error::{SourceLocation, without_values},
    input::{Found, FromRow, Input, Wanted},
};

pub trait Child {
    type Parameters: DeserializeOwned + 'static;

    /// The source location of the author's function.
    const LOCATION: SourceLocation;

    fn signature() -> Signature;

    fn run(input: &Input<'_>, parameters: &Self::Parameters) -> Result<Outcome>;
}

pub struct Signature {
    wanted: Vec<Wanted>,
    outputs: Vec<Output>,
}

/// What `init` leaves for `transform`.
struct Ready {
    parameters: Box<dyn Any>,
    columns: Vec<Found>,
}

thread_local! {
    static READY: RefCell<Option<Ready>> = const { RefCell::new(None) };
}

impl<C: Child> declaration::Guest for C {
    fn input_fields() -> Option<Vec<Field>> {
        Some(declared(&C::signature().wanted))
    }
}

impl<C: Child> Guest for C {
    fn init(setup: Setup) -> Result<Vec<Output>, String> {
        let parameters: C::Parameters = parameters(&setup.parameters)?;
        let Signature { wanted, outputs } = C::signature();
        let columns = wanted.iter().map(|field| field.find(&setup.input));
        READY.set(Some(Ready {
            columns: columns.collect::<Result<_, _>>()?,
            parameters: Box::new(parameters),
        }));
        Ok(outputs)
    }

    fn transform(batch: Batch) -> Result<Outcome, Failure> {
        READY.with_borrow(|ready| {
            let ready = ready.as_ref().expect("the host calls `init` first");
            let parameters = ready.parameters.downcast_ref().expect("there is one child");
            digits::forget();
            let input = Input::new(&batch, &ready.columns, C::LOCATION);
            C::run(&input, parameters).map_err(|error| {
                let reason = input.reason(&error, 0..input.rows);
                match error.kind() {
                    ErrorKind::Refuse => Failure::Invalid(reason),
                    ErrorKind::Retry => Failure::Retry(reason),
                    ErrorKind::Abort => Failure::Abort(reason),
                }
            })
        })
    }
}

pub(crate) fn declared(wanted: &[Wanted]) -> Vec<Field> {
    let mut fields: Vec<Field> = Vec::new();
    for field in wanted.iter().map(Wanted::field) {
        // Through `rename`, two members of a row may read one field.
        if fields.iter().all(|it| it.name != field.name) {
            fields.push(field);
        }
    }
    fields
}

pub(crate) fn parameters<P: DeserializeOwned>(json: &str) -> Result<P, String> {
    let mut parser = serde_json::Deserializer::from_str(json);
    serde_path_to_error::deserialize(&mut parser).map_err(|error| {
        // The error's position refers to JSON that the operator never saw.
        let cause = without_values(error.inner());
        let cause = cause.split(" at line ").next().unwrap_or_default();
        match error.path().iter().len() {
            0 => format!("its `parameters` do not fit: {cause}"),
            _ => format!("its parameter `{}` does not fit: {cause}", error.path()),
        }
    })
}

/// The form that gets one row at a time.
pub mod rows {
    use super::*;

    pub fn signature<'a, R: FromRow<'a>, E: Emit, P: 'static>(
        name: &str,
        _: impl Fn(R, &'static P) -> E,
    ) -> Signature {
        Signature {
            wanted: R::wanted(),
            outputs: E::outputs(name),
        }
    }

    pub fn run<'a, R: FromRow<'a>, E: Emit>(
        input: &Input<'a>,
        child: impl Fn(R) -> E,
    ) -> Result<Outcome> {
        let mut out = Emitter::<E>::new();
        for row in 0..input.rows {
            digits::enter(Some(row as u32));
            out.emit(row, R::read(input, row).map(&child));
            if out.failure().is_some() {
                break;
            }
        }
        out.results.finish(input)
    }
}

/// The form that gets all rows at once.
pub mod batch {
    use super::*;

    pub fn signature<'a, R: FromRow<'a>, E: Emit, P: 'static>(
        name: &str,
        _: impl Fn(Vec<R>, &mut Emitter<E>, &'static P) -> Result<()>,
    ) -> Signature {
        Signature {
            wanted: R::wanted(),
            outputs: E::outputs(name),
        }
    }

    pub fn run<'a, R: FromRow<'a>, E: Emit>(
        input: &Input<'a>,
        child: impl Fn(Vec<R>, &mut Emitter<E>) -> Result<()>,
    ) -> Result<Outcome> {
        let mut out = Emitter::new();
        let (mut rows, mut batch_rows) = (Vec::with_capacity(input.rows), Vec::new());
        for batch_row in 0..input.rows {
            digits::enter(Some(batch_row as u32));
            match R::read(input, batch_row) {
                Ok(row) => {
                    rows.push(row);
                    batch_rows.push(batch_row as u32);
                }
                Err(error) => out.refuse(batch_row, error),
            }
        }
        digits::compare_rows(|| {
            for &batch_row in &batch_rows {
                digits::enter(Some(batch_row));
                R::read(input, batch_row as usize).ok();
            }
        });
        digits::enter(None);
        out.batch_rows = Some(batch_rows);
        if !rows.is_empty() {
            child(rows, &mut out)?;
        }
        out.results.finish(input)
    }
}
