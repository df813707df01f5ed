//! `#[weir::child]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, FnArg, Ident, ItemFn, Result, Type, ext::IdentExt};

pub fn expand(form: Option<Ident>, function: &ItemFn) -> Result<TokenStream> {
    let (runner, leading) = match form {
        None => (quote!(rows), vec![quote!(row)]),
        Some(form) if form == "batch" => (quote!(batch), vec![quote!(rows), quote!(out)]),
        Some(form) => return Err(Error::new_spanned(form, "the only option is `batch`")),
    };
    let signature = &function.sig;
    let arguments: Vec<&FnArg> = signature.inputs.iter().collect();
    let (parameters_type, last) = match arguments.get(leading.len()..) {
        Some([]) => (quote!(::weir::glue::NoParameters), quote!()),
        Some([FnArg::Typed(last)]) if let Type::Reference(reference) = &*last.ty => {
            let referent = &reference.elem;
            (quote!(#referent), quote!(__parameters))
        }
        _ => {
            let usage = "a child takes `row`, or with `batch` `Vec<row>, &mut Emitter<_>`, and \
                         then perhaps `&Parameters`";
            return Err(Error::new_spanned(signature, usage));
        }
    };
    let ident = &signature.ident;
    let name = ident.unraw().to_string();
    // The closure lets the compiler work out the row types, lifetimes and all. `self::` keeps a
    // function that is called `rows` apart from the closure's arguments.
    let call = quote!(|#(#leading),*| self::#ident(#(#leading,)* #last));
    // The types must be known before there are parameters, so this closure takes those too.
    let typed_call = quote!(|#(#leading,)* __parameters: &'static Self::Parameters| self::#ident(#(#leading,)* #last));
    let location = quote_spanned!(ident.span()=> ::weir::glue::SourceLocation { file: file!(), line: line!() });
    Ok(quote! {
        #function

        const _: () = {
            struct Component;

            impl ::weir::glue::Child for Component {
                type Parameters = #parameters_type;

                const LOCATION: ::weir::glue::SourceLocation = #location;

                fn signature() -> ::weir::glue::Signature {
                    ::weir::glue::#runner::signature(#name, #typed_call)
                }

                fn run(
                    __input: &::weir::glue::Input<'_>,
                    __parameters: &Self::Parameters,
                ) -> ::weir::Result<::weir::glue::Outcome> {
                    ::weir::glue::#runner::run(__input, #call)
                }
            }

            #[cfg(target_arch = "wasm32")]
            ::weir::bindings::export!(Component with_types_in ::weir::bindings);
            #[cfg(target_arch = "wasm32")]
            ::weir::bindings::declaration::export!(Component with_types_in ::weir::bindings::declaration);
            #[cfg(not(target_arch = "wasm32"))]
            let _ = Component;
        };
    })
}
