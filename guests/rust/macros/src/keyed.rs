//! `#[weir::keyed]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, FnArg, Ident, ImplItem, ItemImpl, Result, Type, spanned::Spanned};

use crate::derive::snake_case;

/// One of the methods that the host calls.
#[derive(Clone, Copy)]
struct Method<'a> {
    ident: &'a Ident,
    borrows_self: bool,
    /// The type behind its last argument, if that is the step's parameters.
    parameters: Option<&'a Type>,
}

impl<'a> Method<'a> {
    /// `arguments` are those that it must take, starting with its receiver.
    fn find(block: &'a ItemImpl, name: &str, arguments: &[&str]) -> Result<Option<Self>> {
        let found = block.items.iter().find_map(|item| match item {
            ImplItem::Fn(method) if method.sig.ident == name => Some(&method.sig),
            _ => None,
        });
        let Some(signature) = found else {
            return Ok(None);
        };
        let inputs: Vec<&FnArg> = signature.inputs.iter().collect();
        let parameters = match (signature.receiver(), inputs.get(arguments.len()..)) {
            (Some(_), Some([])) => None,
            (Some(_), Some([FnArg::Typed(last)])) if let Type::Reference(it) = &*last.ty => {
                Some(&*it.elem)
            }
            _ => {
                let arguments = arguments.join(", ");
                let usage = format!("`{name}` takes `{arguments}`, and then perhaps `&Parameters`");
                return Err(Error::new_spanned(signature, usage));
            }
        };
        Ok(Some(Self {
            ident: &signature.ident,
            borrows_self: (signature.receiver()).is_some_and(|it| it.reference.is_some()),
            parameters,
        }))
    }

    /// Calls it on `__state`. The compiler's errors about its types point at its name.
    fn call(&self, arguments: TokenStream) -> TokenStream {
        let ident = self.ident;
        let last = self.parameters.map(|_| quote!(__parameters));
        let state = quote!(__state);
        quote_spanned!(ident.span()=> #state.#ident(#arguments, #last))
    }
}

pub fn expand(block: &ItemImpl) -> Result<TokenStream> {
    let state = &block.self_ty;
    let name = match &**state {
        Type::Path(it) if block.trait_.is_none() && block.generics.params.is_empty() => {
            it.path.segments.last().map(|it| snake_case(&it.ident))
        }
        _ => None,
    };
    let usage = "this goes on `impl State`, where `State` is a struct that borrows nothing";
    let name = name.ok_or_else(|| Error::new_spanned(state, usage))?;

    let on_row = Method::find(block, "on_row", &["&mut self", "Row", "&mut Context"])?;
    let usage = "a keyed child needs `fn on_row(&mut self, row: Row, ctx: &mut Context)`";
    let on_row = on_row.ok_or_else(|| Error::new_spanned(state, usage))?;
    let on_timer = Method::find(block, "on_timer", &["&mut self", "&mut Context"])?;
    let on_close = Method::find(block, "on_close", &["self", "&Context"])?;
    let merge = Method::find(block, "merge", &["&mut self", "Self"])?;

    let mut methods = [on_timer, on_close, merge].into_iter().flatten();
    let parameters = on_row.parameters.or(methods.find_map(|it| it.parameters));
    let parameters = parameters.map_or(quote!(::weir::glue::NoParameters), |it| quote!(#it));

    let glue = quote!(::weir::glue::keyed);
    let row_call = on_row.call(quote!(__row, __ctx));
    let has_merge = merge.is_some();

    // The closures let the compiler work out the types of rows, keys and records, lifetimes and all.
    let outputs = |method: Method<'_>, arguments| {
        let call = method.call(arguments);
        let borrow = method.borrows_self.then(|| quote!(&mut));
        quote!(#glue::outputs_of(#name, || {
            let __state: #borrow #state = #glue::never();
            let __parameters: &Self::Parameters = #glue::never();
            let __ctx: &mut ::weir::Context<'_, _> = #glue::never();
            #call
        }))
    };
    let row_outputs = outputs(on_row, quote!(#glue::never(), __ctx));
    let [timer_outputs, close_outputs] = [on_timer, on_close].map(|method| {
        let outputs = method.map(|it| outputs(it, quote!(__ctx)));
        outputs.map_or(quote!(None), |it| quote!(Some(#it)))
    });

    let emit = |call| quote!(#glue::Returned::emit(#call, __event, __results));
    let run_row = emit(row_call.clone());
    let [run_timer, run_close] = [on_timer, on_close]
        .map(|method| method.map_or(quote!(Ok(())), |it| emit(it.call(quote!(__ctx)))));
    let run_merge = match merge.map(|it| it.call(quote!(__other))) {
        Some(call) => quote!(#glue::Merged::into_result(#call)),
        None => quote!(Ok(())),
    };
    let location = quote_spanned!(state.span()=> ::weir::glue::SourceLocation { file: file!(), line: line!() });
    Ok(quote! {
        #block

        const _: () = {
            struct __Child;

            impl #glue::KeyedChild for __Child {
                type State = #state;
                type Parameters = #parameters;

                const LOCATION: ::weir::glue::SourceLocation = #location;

                fn signature() -> #glue::Signature {
                    let mut signature = #glue::Signature::of(|__row, __ctx| {
                        let __state: &mut #state = #glue::never();
                        let __parameters: &Self::Parameters = #glue::never();
                        let _ = #row_call;
                    });
                    signature.on_row = #row_outputs;
                    signature.on_timer = #timer_outputs;
                    signature.on_close = #close_outputs;
                    signature.has_merge = #has_merge;
                    signature
                }

                fn run(__call: &#glue::Call<'_>, __parameters: &Self::Parameters) -> #glue::Ended {
                    #glue::run(
                        __call,
                        |__state: &mut #state, __row, __ctx, __event, __results| #run_row,
                        |__state, __ctx, __event, __results| #run_timer,
                        |mut __state, __ctx, __event, __results| #run_close,
                        |__state, __other| #run_merge,
                    )
                }
            }

            #[cfg(target_arch = "wasm32")]
            type __Component = #glue::Component<__Child>;
            #[cfg(target_arch = "wasm32")]
            ::weir::bindings::keyed::export!(__Component with_types_in ::weir::bindings::keyed);
            #[cfg(target_arch = "wasm32")]
            ::weir::bindings::declaration::export!(__Component with_types_in ::weir::bindings::declaration);
            #[cfg(not(target_arch = "wasm32"))]
            let _ = __Child;
        };
    })
}
