//! The attributes and derives of Weir's Rust SDK. Use them through the `weir` crate.

mod child;
mod derive;
mod keyed;

use proc_macro::TokenStream;
use syn::{parse::Nothing, parse_macro_input};

/// Makes a function the component's child transformation. It stays an ordinary function.
///
/// - `#[weir::child]` runs `fn(row[, &parameters]) -> records` on each row.
/// - `#[weir::child(batch)]` runs `fn(Vec<row>, &mut Emitter<records>[, &parameters]) ->
///   Result<()>` on each batch.
#[proc_macro_attribute]
pub fn child(form: TokenStream, function: TokenStream) -> TokenStream {
    let (form, function) = (parse_macro_input!(form), parse_macro_input!(function));
    expand(child::expand(form, &function))
}

/// Makes a struct's methods the component's child, with that struct as the state of each key or
/// window. The struct derives `Default` and `Record`, and the methods stay ordinary methods.
///
/// - `fn on_row(&mut self, row, &mut Context) -> records` runs on each row. Only this is required.
/// - `fn on_timer(&mut self, &mut Context) -> records` runs when the key's timer is due.
/// - `fn on_close(self, &Context) -> records` runs when a window has ended.
/// - `fn merge(&mut self, later: Self)` joins two sessions.
///
/// Each may also take `&parameters`, and may return `()` or `Result<()>`. A lone output is named
/// after the struct, in snake case.
#[proc_macro_attribute]
pub fn keyed(options: TokenStream, block: TokenStream) -> TokenStream {
    parse_macro_input!(options as Nothing);
    expand(keyed::expand(&parse_macro_input!(block)))
}

/// Makes a struct a row that a child can take or emit. `#[weir(rename = "...")]` gives a field
/// another name.
#[proc_macro_derive(Record, attributes(weir))]
pub fn record(item: TokenStream) -> TokenStream {
    expand(derive::record(&parse_macro_input!(item)))
}

/// Makes each variant of an enum an output, named in snake case or by `#[weir(rename = "...")]`.
#[proc_macro_derive(Outputs, attributes(weir))]
pub fn outputs(item: TokenStream) -> TokenStream {
    expand(derive::outputs(&parse_macro_input!(item)))
}

fn expand(code: syn::Result<proc_macro2::TokenStream>) -> TokenStream {
    code.unwrap_or_else(syn::Error::into_compile_error).into()
}
