//! SASL logins: a password, or tokens for the mechanism OAUTHBEARER.
//!
//! `settings.rs` reads the manifest keys. An issuer, which is an OAuth service or `msk.rs`, makes the
//! tokens, and `tokens.rs` keeps every client of a source or sink supplied with a current one.
//! librdkafka's own refresh is not used. It waits for a poll, which a client that is connecting or
//! administering does not make, and its OIDC client could reach past a tenant's allow-list.

mod ffi;
mod msk;
mod settings;
mod tokens;

pub(super) use self::{
    ffi::HasClient,
    settings::Login,
    tokens::{LoggedIn, TokenLogin},
};
