//! Implements the keyed contract's `input-fields`, `init` and `transform`.

use std::{any::Any, cell::RefCell, marker::PhantomData};

use serde::de::DeserializeOwned;

use super::{
    call::{Call, Layout},
    events::Ended,
    signature::Signature,
    slots::{State, written},
};
use crate::{
    bindings::{
        contract::Output,
        declaration,
        keyed::contract::{self, Declaration, Guest, Setup, WindowKind},
        records::Field,
    },
    emit::ToRow,
    error::SourceLocation,
    guest::{declared, parameters},
    input::Found,
};

pub trait KeyedChild {
    type State: State;
    type Parameters: DeserializeOwned + 'static;

    /// The source location of the author's `impl`.
    const LOCATION: SourceLocation;

    fn signature() -> Signature;

    fn run(call: &Call<'_>, parameters: &Self::Parameters) -> Ended;
}

/// What the component exports.
pub struct Component<C>(PhantomData<C>);

/// What `init` leaves for `transform`.
struct Ready {
    parameters: Box<dyn Any>,
    layout: Layout,
}

thread_local! {
    static READY: RefCell<Option<Ready>> = const { RefCell::new(None) };
}

impl<C: KeyedChild> declaration::Guest for Component<C> {
    fn input_fields() -> Option<Vec<Field>> {
        Some(declared(&C::signature().wanted))
    }
}

impl<C: KeyedChild> Guest for Component<C> {
    fn init(setup: Setup) -> Result<Declaration, String> {
        let parameters: C::Parameters = parameters(&setup.parameters)?;
        let signature = C::signature();
        signature.check(&setup)?;
        let rows = signature.wanted.iter().map(|it| it.find(&setup.input));
        let state = C::State::fields();
        let has_windows = setup.windows != WindowKind::None;
        let layout = Layout {
            rows: rows.collect::<Result<_, _>>()?,
            keys: in_order("key", &setup.key),
            state: in_order("state", &state),
            outputs: signature.outputs()?,
            has_windows,
            has_timers: signature.on_timer.is_some() && !has_windows,
            location: C::LOCATION,
        };
        let defaults = written(&C::State::default(), &layout.state);
        let output = |it: &Output| contract::Output {
            name: it.name.clone(),
            fields: it.fields.clone(),
        };
        let declaration = Declaration {
            outputs: layout.outputs.iter().map(output).collect(),
            state,
            defaults: defaults.map_err(|error| format!("{error}; change its `Default`"))?,
            has_timers: layout.has_timers,
        };
        READY.set(Some(Ready {
            parameters: Box::new(parameters),
            layout,
        }));
        Ok(declaration)
    }

    fn transform(call: contract::Call) -> Ended {
        READY.with_borrow(|ready| {
            let ready = ready.as_ref().expect("the host calls `init` first");
            let parameters = ready.parameters.downcast_ref().expect("there is one child");
            C::run(&Call::new(&call, &ready.layout), parameters)
        })
    }
}

/// Reads every column. A masked reason shows `<name>` for a value of any of them.
fn in_order(name: &'static str, fields: &[Field]) -> Vec<Found> {
    let found = |(column, field): (usize, &Field)| Found {
        name,
        column,
        kind: field.type_,
    };
    fields.iter().enumerate().map(found).collect()
}
