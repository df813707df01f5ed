//! Turns the cluster's manifest keys into librdkafka properties, and makes the first request.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use rdkafka::{
    ClientConfig, ClientContext, client::Client, config::FromClientConfigAndContext,
    metadata::Metadata,
};
use tokio_util::sync::CancellationToken;
use weir_core::ConnectorError;
use weir_manifest::{Key, Problem, Tls};

use super::{
    confine::BrokerAllowList,
    errors::{ClientErrors, describe, invalid_config, transient},
    pem::Pem,
};
use crate::{
    common::{BuildContext, setting::constant_value},
    kafka::{
        config::ClusterKeys,
        login::{HasClient, LoggedIn, Login, TokenLogin},
    },
};

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// Refused in `properties`, like those that Weir sets itself. Most are librdkafka's other names for
/// those. The sink relies on its own `delivery.report.only.error`, and `transactional.id` would
/// break the delivery guarantees.
const RESERVED: [&str; 7] = [
    "auto.commit.enable",
    "compression.codec",
    "delivery.report.only.error",
    "delivery.timeout.ms",
    "metadata.broker.list",
    "request.required.acks",
    "transactional.id",
];

/// The validated settings of one consumer or producer.
#[derive(Clone)]
pub(crate) struct Cluster {
    pub config: ClientConfig,
    pub brokers: String,
    allow_list: BrokerAllowList,
    /// Set if the login is by tokens.
    tokens: Option<Arc<TokenLogin>>,
}

impl Cluster {
    /// The manifest's `properties` may override `defaults`, but not `fixed`.
    pub fn plan(
        keys: &ClusterKeys,
        defaults: &[(&str, &str)],
        fixed: &[(&str, &str)],
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        // If librdkafka initialised OpenSSL, OpenSSL would free its state at exit, while a client
        // may still be closing.
        openssl_sys::init();
        let brokers = keys.brokers.each().join(",");
        if brokers.is_empty() || brokers.contains(['/', '@']) {
            let problem = key.join("brokers").problem("these are not brokers");
            return Err(problem.fix("write `HOST:PORT`, with commas between several"));
        }
        let allow_list = BrokerAllowList::plan(keys, key, context)?;
        let login = Login::plan(keys, key, context)?;
        let mut config = transport(keys, login.as_ref(), key, context)?;
        let has_login = login.is_some();
        let tokens = login.and_then(|it| it.apply(&mut config));
        config.set("bootstrap.servers", &brokers);
        config.extend(fixed.iter().map(|&(name, it)| (name.into(), it.into())));
        let set_by_weir = config.clone();
        config.set("client.id", "weir");
        config.set("reconnect.backoff.max.ms", "5000");
        // Leave time to notice a refused login before librdkafka retries it.
        if has_login && !keys.properties.contains_key("reconnect.backoff.max.ms") {
            config.set("reconnect.backoff.ms", "1000");
        }
        // Statistics give the lag, and the brokers that the client has learnt of.
        config.set("statistics.interval.ms", "2000");
        config.extend(defaults.iter().map(|&(name, it)| (name.into(), it.into())));
        for (name, value) in &keys.properties {
            let key = key.join("properties").join(name);
            let plain = name.trim_start_matches("topic.");
            if set_by_weir.get(plain).is_some() || RESERVED.contains(&plain) {
                let problem = key.problem(format!("`{name}` cannot be set here, because Weir's guarantees or its own keys depend on it"));
                return Err(problem.fix("remove it, and use the connector's own key if it has one"));
            }
            let value = String::from_utf8_lossy(&constant_value(value).to_bytes()).into_owned();
            if let Err(error) = ClientConfig::new().set(name, &value).create_native_config() {
                let problem = key.problem(describe(&error));
                return Err(match name.starts_with("sasl.oauthbearer.") {
                    true => problem.fix("remove it, and log in with the table `oauth`"),
                    false => problem,
                });
            }
            config.set(name, value);
        }
        Ok(Self {
            config,
            brokers,
            allow_list,
            tokens,
        })
    }

    /// Creates a consumer, a producer or an admin client. This blocks the thread while it waits for a
    /// token.
    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C> + HasClient>(
        &self,
        context: C,
        cancelled: &CancellationToken,
    ) -> Result<LoggedIn<T>, ConnectorError> {
        let create = || (self.config.create_with_context(context)).map_err(invalid_config);
        LoggedIn::create(self.tokens.as_ref(), cancelled, create)
    }

    /// For the context of a new client. `role` names that client in warnings.
    pub fn errors(&self, role: &'static str) -> ClientErrors {
        ClientErrors::new(role, self.allow_list.clone(), self.tokens.clone())
    }

    /// Whether this has a login by tokens that `other` does not have.
    pub fn has_other_tokens(&self, other: &Self) -> bool {
        let is_shared = |own| other.tokens.as_ref().is_some_and(|it| it.is_same(own));
        self.tokens.as_deref().is_some_and(|it| !is_shared(it))
    }

    /// The effective value of an integer property. A negative value, which means "off", gives 0.
    pub fn number(&self, name: &str) -> Result<u64, ConnectorError> {
        let value = self
            .config
            .create_native_config()
            .and_then(|it| it.get(name));
        let value = value.map_err(invalid_config)?;
        Ok(value.trim_end_matches('\0').parse().unwrap_or(0))
    }

    /// The effective value of a property in milliseconds. "Off" gives one day.
    pub fn duration(&self, name: &str) -> Result<Duration, ConnectorError> {
        Ok(match self.number(name)? {
            0 => Duration::from_secs(24 * 60 * 60),
            millis => Duration::from_millis(millis),
        })
    }

    /// Fetches metadata, which shows whether the cluster can be reached. `poll_errors` makes the
    /// client report its pending errors to `errors`. This blocks the thread.
    pub fn metadata<C: ClientContext>(
        &self,
        client: &Client<C>,
        topic: Option<&str>,
        errors: &ClientErrors,
        cancelled: &CancellationToken,
        poll_errors: impl Fn(),
    ) -> Result<Metadata, ConnectorError> {
        let start = Instant::now();
        let mut timeout = Duration::from_millis(250);
        loop {
            let error = match client.fetch_metadata(topic, timeout) {
                Ok(metadata) => {
                    self.allow_list.check_metadata(&metadata)?;
                    errors.mark_connected();
                    return Ok(metadata);
                }
                Err(error) => error,
            };
            poll_errors();
            let cause = errors.last().unwrap_or_else(|| transient(error));
            match cause {
                _ if cancelled.is_cancelled() => return Err(cause),
                ConnectorError::Transient(_) if start.elapsed() < REQUEST_TIMEOUT => timeout *= 2,
                ConnectorError::Transient(cause) => {
                    return Err(ConnectorError::Transient(format!(
                        "cannot reach the brokers at {} ({cause}); check that they run, and `tls` \
                         and the login",
                        self.brokers
                    )));
                }
                permanent => return Err(permanent),
            }
        }
    }
}

/// The properties that say whether connections have TLS and a login.
fn transport(
    keys: &ClusterKeys,
    login: Option<&Login>,
    key: &Key,
    context: BuildContext<'_>,
) -> Result<ClientConfig, Problem> {
    let (mut config, default) = (ClientConfig::new(), Tls::default());
    let implied = login.is_some_and(Login::needs_tls).then_some(&default);
    let tls = keys.tls.as_ref().or(implied);
    if let Some(tls) = tls {
        let pem = Pem::plan(tls, context.folder, &key.join("tls"))?;
        config.set("ssl.ca.pem", pem.authorities);
        if let Some((chain, private_key)) = pem.identity {
            config.set("ssl.certificate.pem", chain);
            config.set("ssl.key.pem", private_key);
        }
    }
    // With neither a login nor TLS, `properties` may set `security.protocol`.
    match (login, tls) {
        (None, None) => &mut config,
        (None, Some(_)) => config.set("security.protocol", "ssl"),
        (Some(_), None) => config.set("security.protocol", "sasl_plaintext"),
        (Some(_), Some(_)) => config.set("security.protocol", "sasl_ssl"),
    };
    Ok(config)
}
