//! The `tls` table that network connectors share.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::Secret;

/// Turns TLS on. An empty table trusts the system's certificate authorities.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    /// The only authorities to trust: a PEM file, or with `ca_password` a PKCS#12 trust store.
    pub ca: Option<PathBuf>,
    /// The password of a PKCS#12 `ca`.
    pub ca_password: Option<Secret>,
    /// A client certificate and its chain, as PEM.
    pub certificate: Option<PathBuf>,
    /// The unencrypted PEM key of `certificate`. Default: it is in the same file.
    pub key: Option<PathBuf>,
    /// A client certificate and its key as PKCS#12, instead of `certificate` and `key`.
    pub pkcs12: Option<PathBuf>,
    /// The password of `pkcs12`.
    pub password: Option<Secret>,
    /// The name that the server's certificate must have. Default: the host.
    pub server_name: Option<String>,
    /// The oldest protocol to accept. Default: `1.2`.
    pub min_version: Option<TlsVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub enum TlsVersion {
    #[serde(rename = "1.2")]
    V1_2,
    #[serde(rename = "1.3")]
    V1_3,
}
