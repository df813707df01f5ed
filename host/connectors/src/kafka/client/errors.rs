//! Classifies librdkafka's errors.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use rdkafka::{
    Statistics,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use weir_core::{ConnectorError, lock};

use super::confine::BrokerAllowList;
use crate::kafka::login::TokenLogin;

/// Limits warnings, because librdkafka reports an outage many times a second.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// The error's text, without a property's value, which may be a secret.
pub(crate) fn describe(error: &KafkaError) -> String {
    match error {
        KafkaError::ClientConfig(_, description, ..) => description.clone(),
        _ => (error.rdkafka_error_code()).map_or_else(|| error.to_string(), |it| it.to_string()),
    }
}

/// The client cannot be created with its properties.
pub(crate) fn invalid_config(error: KafkaError) -> ConnectorError {
    ConnectorError::Permanent(format!(
        "{}; check `properties` and `tls`",
        describe(&error)
    ))
}

pub(crate) fn transient(error: KafkaError) -> ConnectorError {
    ConnectorError::Transient(describe(&error))
}

pub(crate) fn denied(operation: &str, kind: &str, names: &[impl AsRef<str>]) -> ConnectorError {
    const MAX_NAMES: usize = 10;
    let names = Vec::from_iter(names.iter().take(MAX_NAMES).map(AsRef::as_ref));
    ConnectorError::Permanent(format!(
        "the login lacks the right {operation} on {kind} `{}`; grant it in the cluster's ACLs",
        names.join("`, `")
    ))
}

/// Collects the errors that librdkafka reports in the background. It reconnects by itself, so after
/// the first connection most of them are only logged.
pub(crate) struct ClientErrors {
    role: &'static str,
    span: tracing::Span,
    allow_list: BrokerAllowList,
    tokens: Option<Arc<TokenLogin>>,
    state: Mutex<ErrorState>,
}

#[derive(Default)]
struct ErrorState {
    last: Option<ConnectorError>,
    has_connected: bool,
    is_silent: bool,
    last_warning: Option<Instant>,
    /// Set once the cluster has named a broker outside the tenant's allow-list.
    forbidden_broker: Option<ConnectorError>,
    /// Set once the brokers have refused a token. Only a new client can tell whether they take a new one.
    refused_token: Option<ConnectorError>,
    /// An ACL keeps the client out of its group.
    is_denied: bool,
}

impl ClientErrors {
    pub(super) fn new(
        role: &'static str,
        allow_list: BrokerAllowList,
        tokens: Option<Arc<TokenLogin>>,
    ) -> Self {
        Self {
            role,
            allow_list,
            tokens,
            span: tracing::Span::current(),
            state: Mutex::default(),
        }
    }

    pub fn report(&self, error: &KafkaError, reason: &str) {
        let code = error.rdkafka_error_code();
        let classified = match code {
            Some(Code::PartitionEOF) => return,
            // "Local" marks a connection that broke or timed out during the login.
            Some(Code::Authentication) if !reason.contains("Local: ") => {
                if let Some(tokens) = &self.tokens {
                    return self.report_refused_token(tokens, reason);
                }
                ConnectorError::LoginRefused(format!(
                    "the login was refused ({reason}); check `username`, `password` and `sasl`"
                ))
            }
            Some(Code::SSL) if reason.contains("certificate") => {
                ConnectorError::Permanent(format!("TLS failed ({reason}); check `tls`"))
            }
            _ => ConnectorError::Transient(reason.to_owned()),
        };
        let is_denial = matches!(
            code,
            Some(Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed)
        );
        let is_login = matches!(classified, ConnectorError::LoginRefused(_));
        // The warning says "trying again", which is not true of these.
        if !is_denial && !is_login && code != Some(Code::BadMessage) {
            self.warn(&classified.to_string());
        }
        let mut state = lock(&self.state);
        state.is_denied |= is_denial;
        // `AllBrokersDown` only sums up earlier errors, which say more.
        let is_summary = code == Some(Code::AllBrokersDown);
        if is_login
            || !is_summary && matches!(state.last, None | Some(ConnectorError::Transient(_)))
        {
            state.last = Some(classified);
        }
    }

    /// A client that has logged in before may only hold a token that expired or was withdrawn, or one
    /// of another principal than its connection's, as when an AWS role's session is renewed.
    fn report_refused_token(&self, tokens: &TokenLogin, reason: &str) {
        let mut state = lock(&self.state);
        if state.refused_token.is_some() {
            return;
        }
        tokens.discard_token();
        state.refused_token = Some(match state.has_connected {
            true => ConnectorError::Transient(format!("the brokers need a new login ({reason})")),
            false => ConnectorError::LoginRefused(format!(
                "the login was refused ({reason}); {}",
                tokens.advice()
            )),
        });
    }

    /// Logs a cause that the client retries, unless it has never connected or has just warned.
    pub fn warn(&self, cause: &str) {
        let mut state = lock(&self.state);
        if state.has_connected
            && !state.is_silent
            && (state.last_warning).is_none_or(|at| at.elapsed() > WARNING_INTERVAL)
        {
            state.last_warning = Some(Instant::now());
            (self.span).in_scope(|| tracing::warn!("{}: {cause}; trying again", self.role));
        }
    }

    /// Stops the warnings, where another client of the same connection gives the same ones.
    pub fn silence(&self) {
        lock(&self.state).is_silent = true;
    }

    pub fn check_brokers(&self, statistics: &Statistics) {
        if let Err(classified) = self.allow_list.check_statistics(statistics) {
            (lock(&self.state)).forbidden_broker = Some(classified);
        }
    }

    /// Fails once the cluster has named a broker that the client may not connect to, or has refused
    /// the login. librdkafka would otherwise retry that login every few seconds.
    pub fn check(&self) -> Result<(), ConnectorError> {
        match &*lock(&self.state) {
            ErrorState {
                forbidden_broker: Some(classified),
                ..
            }
            | ErrorState {
                refused_token: Some(classified),
                ..
            }
            | ErrorState {
                last: Some(classified @ ConnectorError::LoginRefused(_)),
                ..
            } => Err(classified.clone()),
            _ => Ok(()),
        }
    }

    /// Whether it is worth waiting for a join to finish.
    pub fn may_join(&self) -> bool {
        self.check().is_ok() && !lock(&self.state).is_denied
    }

    pub fn mark_connected(&self) {
        let mut state = lock(&self.state);
        (state.has_connected, state.last) = (true, None);
    }

    pub fn last(&self) -> Option<ConnectorError> {
        let state = lock(&self.state);
        state.refused_token.clone().or_else(|| state.last.clone())
    }
}
