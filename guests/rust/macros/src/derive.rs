//! `#[derive(Record)]` and `#[derive(Outputs)]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Data, DeriveInput, Error, Fields, Ident, LitStr, Result, ext::IdentExt};

pub fn record(item: &DeriveInput) -> Result<TokenStream> {
    let fields = match &item.data {
        Data::Struct(data) if let Fields::Named(fields) = &data.fields => &fields.named,
        _ => {
            return Err(Error::new_spanned(
                &item.ident,
                "a record is a struct with named fields",
            ));
        }
    };
    let idents: Vec<&Ident> = fields.iter().flat_map(|field| &field.ident).collect();
    let names = fields.iter().zip(&idents);
    let names = names.map(|(field, ident)| name(&field.attrs, ident.unraw().to_string()));
    let names = names.collect::<Result<Vec<_>>>()?;
    let types: Vec<_> = fields.iter().map(|field| &field.ty).collect();
    let indices: Vec<usize> = (0..fields.len()).collect();
    let Naming {
        generics,
        own,
        shape,
    } = Naming::of(item)?;

    // `for<'any>` defers a bound, so that a struct that is only read need not be writable.
    Ok(quote! {
        impl<'input, #generics> ::weir::glue::FromRow<'input> for #own
        where #(#types: ::weir::FromValue<'input>,)*
        {
            fn wanted() -> ::std::vec::Vec<::weir::glue::Wanted> {
                ::std::vec![#(::weir::glue::Wanted::of::<#types>(#names)),*]
            }

            #[inline]
            fn read(input: &::weir::glue::Input<'input>, row: usize) -> ::weir::Result<Self> {
                Ok(Self { #(#idents: input.read(#indices, row, #names)?),* })
            }
        }

        impl<#generics> ::weir::glue::ToRow for #own where #(for<'any> #types: ::weir::ToValue,)* {
            type Shape = #shape;

            fn fields() -> ::std::vec::Vec<::weir::glue::Field> {
                ::std::vec![#(::weir::glue::field::<#types>(#names)),*]
            }

            #[inline]
            fn write(&self, row: &mut ::weir::glue::RowWriter<'_>) {
                #(row.put(#indices, #names, &self.#idents);)*
            }
        }
    })
}

pub fn outputs(item: &DeriveInput) -> Result<TokenStream> {
    let usage = "outputs are an enum whose variants each hold one record, such as `Alerts(Alert)`";
    let Data::Enum(data) = &item.data else {
        return Err(Error::new_spanned(&item.ident, usage));
    };
    let (mut variants, mut names, mut types) = (Vec::new(), Vec::new(), Vec::new());
    for variant in &data.variants {
        match &variant.fields {
            Fields::Unnamed(fields) if fields.unnamed.len() == 1 => {
                types.push(&fields.unnamed[0].ty)
            }
            _ => return Err(Error::new_spanned(variant, usage)),
        }
        names.push(name(&variant.attrs, snake_case(&variant.ident))?);
        variants.push(&variant.ident);
    }
    let indices = 0..variants.len();
    let Naming {
        generics,
        own,
        shape,
    } = Naming::of(item)?;
    Ok(quote! {
        impl<#generics> ::weir::Emit for #own {
            type Shape = #shape;

            fn outputs(_: &str) -> ::std::vec::Vec<::weir::glue::Output> {
                ::std::vec![#(::weir::glue::output::<#types>(#names)),*]
            }

            #[inline]
            fn emit(self, origin: Option<u32>, to: &mut ::weir::glue::Results) -> ::weir::Result<()> {
                match self {
                    #(Self::#variants(record) => to.write(#indices, origin, &record),)*
                }
            }
        }
    })
}

struct Naming {
    generics: TokenStream,
    own: TokenStream,
    /// The type with every lifetime `'static`.
    shape: TokenStream,
}

impl Naming {
    fn of(item: &DeriveInput) -> Result<Self> {
        let lifetimes: Vec<_> = item.generics.lifetimes().map(|it| &it.lifetime).collect();
        if lifetimes.len() != item.generics.params.len() {
            let message = "only lifetimes can be parameters here";
            return Err(Error::new_spanned(&item.generics, message));
        }
        let (ident, erased) = (&item.ident, lifetimes.iter().map(|_| quote!('static)));
        Ok(Self {
            generics: quote!(#(#lifetimes),*),
            own: quote!(#ident<#(#lifetimes),*>),
            shape: quote!(#ident<#(#erased),*>),
        })
    }
}

fn name(attributes: &[Attribute], mut name: String) -> Result<String> {
    for attribute in attributes.iter().filter(|it| it.path().is_ident("weir")) {
        attribute.parse_nested_meta(|option| {
            if !option.path.is_ident("rename") {
                return Err(option.error("the only option is `rename = \"...\"`"));
            }
            name = option.value()?.parse::<LitStr>()?.value();
            Ok(())
        })?;
    }
    Ok(name)
}

pub fn snake_case(ident: &Ident) -> String {
    let mut name = String::new();
    for letter in ident.unraw().to_string().chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.extend(letter.to_lowercase());
    }
    name
}
