//! The attribute and derives of Weir's Rust SDK. Use them through the `weir` crate.

mod child;
mod derive;

use proc_macro::TokenStream;
use syn::parse_macro_input;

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
