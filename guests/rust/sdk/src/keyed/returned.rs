//! What a keyed child's methods may return.

use crate::{Emit, Error, Flow, Result, bindings::contract::Output, results::Results};

/// The result of `on_row`, `on_timer` or `on_close`: what any child may return, or no records.
#[diagnostic::on_unimplemented(
    message = "a keyed child's method cannot return `{Self}`",
    note = "return `()`, a `Record` or an enum of `Outputs`, perhaps in an `Option`, `Vec`, `Flow` or `Result`"
)]
pub trait Returned {
    fn outputs(only_name: &str) -> Vec<Output>;

    fn emit(self, event: u32, to: &mut Results) -> Result<()>;
}

impl<E: Emit> Returned for E {
    fn outputs(only_name: &str) -> Vec<Output> {
        <E as Emit>::outputs(only_name)
    }

    #[inline]
    fn emit(self, event: u32, to: &mut Results) -> Result<()> {
        Emit::emit(self, Some(event), to)
    }
}

macro_rules! without_records {
    ($([$($generics:tt)*] $type:ty, |$it:ident| $flow:expr;)*) => {$(
        impl<$($generics)*> Returned for $type {
            fn outputs(_: &str) -> Vec<Output> {
                Vec::new()
            }

            #[inline]
            fn emit(self, _: u32, to: &mut Results) -> Result<()> {
                let $it = self;
                if let Flow::Stop((), reason) = $flow {
                    to.stop.get_or_insert(reason);
                }
                Ok(())
            }
        }
    )*};
}

without_records! {
    [] (), |it| Flow::Continue(it);
    [] Flow<()>, |it| it;
    [F: Into<Error>] Result<(), F>, |it| Flow::Continue(it.map_err(F::into)?);
    [F: Into<Error>] Result<Flow<()>, F>, |it| it.map_err(F::into)?;
}

#[diagnostic::on_unimplemented(message = "`merge` must return `()` or `Result<()>`")]
pub trait Merged {
    fn into_result(self) -> Result<()>;
}

impl Merged for () {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl<F: Into<Error>> Merged for Result<(), F> {
    #[inline]
    fn into_result(self) -> Result<()> {
        self.map_err(F::into)
    }
}
