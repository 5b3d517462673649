//! Internal to Singlet: the derive macro. Depend on `singlet` instead, which has it as `singlet::nn::Module`.

use std::collections::HashSet;

use proc_macro::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Field, LitStr, Member, parse_macro_input, parse_quote};

/// Implements `Module` for a struct, by visiting each field under its own name.
///
/// A field is a module, a `Variable`, or an `Option`, `Box`, `Vec` or array of those. Any other is an error unless it is
/// skipped, so that no parameter is left out unawares.
///
/// | Attribute | The field |
/// |---|---|
/// | `#[module(skip)]` | Holds no variables |
/// | `#[module(buffer)]` | Is a `Variable` that is saved but not learnt |
/// | `#[module(name = "other")]` | Has this name in the state, as a checkpoint may need |
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(|error| error.into_compile_error().into())
}

/// What the attributes of a field say.
#[derive(Default)]
struct Role {
    is_skipped: bool,
    is_buffer: bool,
    name: Option<String>,
}

impl Role {
    fn of(field: &Field) -> syn::Result<Self> {
        let mut role = Self::default();
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
            attribute.parse_nested_meta(|meta| {
                match meta.path.get_ident().map(ToString::to_string).as_deref() {
                    Some("skip") => role.is_skipped = true,
                    Some("buffer") => role.is_buffer = true,
                    Some("name") => role.name = Some(meta.value()?.parse::<LitStr>()?.value()),
                    _ => return Err(meta.error("expected `skip`, `buffer` or `name = \"..\"`")),
                }
                Ok(())
            })?;
        }
        if role.is_skipped && (role.is_buffer || role.name.is_some()) {
            return Err(syn::Error::new_spanned(field, "a field that is skipped has no name and is no buffer"));
        }
        Ok(role)
    }
}

fn expand(DeriveInput { attrs, ident, mut generics, data, .. }: DeriveInput) -> syn::Result<TokenStream> {
    let Data::Struct(data) = data else {
        return Err(syn::Error::new_spanned(ident, "only a struct can derive `Module`"));
    };
    if let Some(attribute) = attrs.iter().find(|attribute| attribute.path().is_ident("module")) {
        return Err(syn::Error::new_spanned(attribute, "`#[module(..)]` goes on a field"));
    }
    let (mut visits, mut names) = (Vec::new(), HashSet::new());
    for (field, member) in data.fields.iter().zip(data.fields.members()) {
        let (Role { is_skipped, is_buffer, name }, ty) = (Role::of(field)?, &field.ty);
        let name = name.unwrap_or_else(|| match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(place) => place.index.to_string(),
        });
        if !is_skipped && !names.insert(name.clone()) {
            return Err(syn::Error::new_spanned(field, format!("another field is named `{name}` too")));
        }
        if is_buffer {
            visits.push(quote_spanned!(ty.span()=> visitor.buffer(#name, &self.#member);));
        } else if !is_skipped {
            visits.push(quote_spanned!(ty.span()=> visitor.module(#name, &self.#member);));
            if generics.type_params().next().is_some() {
                generics.make_where_clause().predicates.push(parse_quote!(#ty: ::singlet::nn::Module));
            }
        }
    }
    let (parameters, arguments, bounds) = generics.split_for_impl();
    let implementation = quote! {
        impl #parameters ::singlet::nn::Module for #ident #arguments #bounds {
            #[allow(unused_variables)]
            fn visit(&self, visitor: &mut ::singlet::nn::Visitor) {
                #(#visits)*
            }
        }
    };
    Ok(implementation.into())
}
