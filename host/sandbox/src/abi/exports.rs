//! Calls `init` and `transform` in whichever of the two contracts a child runs under.

use wasmtime::{Store, component::Instance};
use weir_core::{ChildFailure, KeyedCall, KeyedSetup, WindowKind, records::Field};
use weir_manifest::Size;

use super::{
    bindings::{contract, keyed},
    declared::{Declaration, RawDeclaration},
    field, input, keyed_outcome, outcome,
    text::printable,
};
use crate::call_data::{CallInput, CallResult};

/// The contracts that a component exports: at least one.
pub(crate) struct Contracts {
    pub plain: Option<contract::GuestIndices>,
    pub keyed: Option<keyed::GuestIndices>,
}

/// The contract that a child runs under, with the argument of its `init`.
pub(crate) enum Contract {
    Plain(contract::GuestIndices, contract::Setup),
    Keyed(keyed::GuestIndices, keyed::Setup),
}

/// The functions of one instance.
pub(crate) enum Exports {
    Plain(contract::Guest),
    Keyed {
        guest: keyed::Guest,
        has_windows: bool,
    },
}

/// What `transform` returned, with what is needed to validate it.
#[expect(
    clippy::large_enum_variant,
    reason = "there is one for each call, and it is never stored"
)]
pub(crate) enum Returned<'a> {
    Plain {
        result: Result<contract::Outcome, contract::Failure>,
        rows: usize,
    },
    Keyed {
        result: Result<keyed::Outcome, keyed::Failure>,
        call: &'a KeyedCall,
        has_windows: bool,
    },
}

impl Contracts {
    /// The keyed contract if there is a `keyed` setup, and else the plain one. `None` if the
    /// component lacks that.
    pub fn select(
        &self,
        step: &str,
        parameters: String,
        input: &[Field],
        keyed: Option<&KeyedSetup>,
    ) -> Option<Contract> {
        let fields = |all: &[Field]| all.iter().map(field::to_wit).collect();
        let (step, input) = (step.to_owned(), fields(input));
        let Some(KeyedSetup { key, windows }) = keyed else {
            let setup = contract::Setup {
                step,
                parameters,
                input,
            };
            return Some(Contract::Plain(self.plain.clone()?, setup));
        };
        let setup = keyed::Setup {
            step,
            parameters,
            input,
            key: fields(key),
            windows: match windows {
                WindowKind::None => keyed::WindowKind::None,
                WindowKind::Fixed => keyed::WindowKind::Fixed,
                WindowKind::Sessions => keyed::WindowKind::Sessions,
            },
        };
        Some(Contract::Keyed(self.keyed.clone()?, setup))
    }
}

impl Contract {
    /// The inner error is the child's own reason not to start.
    pub async fn init<T: Send + 'static>(
        &self,
        store: &mut Store<T>,
        instance: &Instance,
    ) -> wasmtime::Result<(Exports, Result<RawDeclaration, String>)> {
        Ok(match self {
            Self::Plain(indices, setup) => {
                let guest = indices.load(&mut *store, instance)?;
                let declared = guest.call_init(store, setup).await?;
                (Exports::Plain(guest), declared.map(Into::into))
            }
            Self::Keyed(indices, setup) => {
                let guest = indices.load(&mut *store, instance)?;
                let declared = guest.call_init(store, setup).await?;
                let has_windows = setup.windows != keyed::WindowKind::None;
                (
                    Exports::Keyed { guest, has_windows },
                    declared.map(Into::into),
                )
            }
        })
    }
}

impl Exports {
    pub async fn transform<'a, T: Send + 'static>(
        &self,
        store: &mut Store<T>,
        input: &'a CallInput<'_>,
    ) -> wasmtime::Result<Returned<'a>> {
        Ok(match (self, input) {
            (Self::Plain(guest), CallInput::Batch(rows)) => Returned::Plain {
                result: guest.call_transform(store, &input::batch(rows)).await?,
                rows: rows.rows(),
            },
            (Self::Keyed { guest, has_windows }, CallInput::Keyed(call)) => Returned::Keyed {
                result: (guest.call_transform(store, &input::call(call, *has_windows))).await?,
                call,
                has_windows: *has_windows,
            },
            _ => wasmtime::bail!("it was started under one contract, and called under the other"),
        })
    }
}

impl Returned<'_> {
    pub fn validate(self, declared: &Declaration, max_result: Size) -> CallResult {
        let validated = match self {
            Self::Plain { result, rows } => {
                let returned = result.map_err(|failure| match failure {
                    contract::Failure::Retry(reason) => ChildFailure::Retry(printable(&reason)),
                    contract::Failure::Invalid(reason) => ChildFailure::Invalid(printable(&reason)),
                    contract::Failure::Abort(reason) => ChildFailure::Abort(printable(&reason)),
                })?;
                outcome::outcome(returned, &declared.outputs, rows, max_result).map(Into::into)
            }
            Self::Keyed {
                result,
                call,
                has_windows,
            } => match result {
                Ok(it) => keyed_outcome::outcome(it, declared, call, has_windows, max_result),
                Err(keyed::Failure::Refused(it)) => keyed_outcome::refusal(it, call),
                Err(keyed::Failure::Abort(reason)) => {
                    return Err(ChildFailure::Abort(printable(&reason)));
                }
            },
        };
        validated
            .map_err(|error| ChildFailure::Crash(format!("its result is malformed: {error:#}")))
    }
}
