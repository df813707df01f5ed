//! An identity at AWS, which S3 and Kafka's IAM login share.
//!
//! [`Credentials`] are in the manifest, or else come from the [`provider`] that the host's
//! [`Environment`] names.

mod credentials;
mod environment;
mod provider;

pub(crate) use self::{
    credentials::Credentials,
    environment::{Environment, EnvironmentDefaults},
};
