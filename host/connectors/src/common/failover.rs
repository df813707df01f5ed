//! Several addresses of one broker or cluster, which a connection tries in turn.

use std::{sync::Mutex, time::Duration};

use tokio::time::Instant;
use weir_core::{ConnectorError, lock};
use weir_manifest::{Key, Names, Problem, Tls};

use crate::common::{
    BuildContext,
    net::{Remote, SETUP_TIMEOUT, with_timeout},
};

const MAX_FAILOVER: usize = 16;

/// An address that was tried this recently is tried last, since a node may accept connections and
/// then fail each of them. It is longer than the pipeline's wait before a reconnection.
const RECENT: Duration = Duration::from_secs(10);

pub(crate) struct Failover {
    /// In the manifest's order, and never empty.
    remotes: Vec<Remote>,
    /// The index of the address that was tried last, and when that attempt ended.
    last: Mutex<Option<(usize, Instant)>>,
}

impl From<Remote> for Failover {
    fn from(only: Remote) -> Self {
        Self {
            remotes: vec![only],
            last: Mutex::default(),
        }
    }
}

impl Failover {
    /// `others` is the key `failover` of the section `key`. Each has TLS if `first` has, and by
    /// default its port.
    pub fn plan(
        first: Remote,
        others: Option<&Names>,
        tls: Option<&Tls>,
        key: &Key,
        context: BuildContext<'_>,
    ) -> Result<Self, Problem> {
        let (others, default) = (others.map(Names::each).unwrap_or_default(), Tls::default());
        let refuse = |cause: &str, fix: &str| Err(key.join("failover").problem(cause).fix(fix));
        if others.len() > MAX_FAILOVER {
            let fix = format!("list at most {MAX_FAILOVER}");
            return refuse("there are too many addresses", &fix);
        }
        // A later error would quote the address, and with it a URL's password.
        if others.iter().any(|it| it.contains(['/', '@'])) {
            let fix = "write `HOST` or `HOST:PORT`; the login and the rest are the first broker's";
            return refuse("this is more than an address", fix);
        }
        let tls = first.tls.is_some().then(|| tls.unwrap_or(&default));
        let (port, mut failover) = (first.endpoint.port, Self::from(first));
        for other in others {
            let address = match other.contains(':') && !other.ends_with(']') {
                true => other.to_owned(),
                false => format!("{other}:{port}"),
            };
            let remote = Remote::plan(&address, tls, key, "failover", context)?;
            failover.remotes.push(remote);
        }
        Ok(failover)
    }

    pub fn first(&self) -> &Remote {
        &self.remotes[0]
    }

    /// Calls `open` for one address after another, while it fails with a transient error or takes
    /// too long. Any other error is the answer of the whole cluster, and a refused login must not
    /// be repeated.
    pub async fn connect<T, F>(&self, open: impl Fn(Remote) -> F) -> Result<T, ConnectorError>
    where
        F: Future<Output = Result<T, ConnectorError>>,
    {
        let recent = lock(&self.last).filter(|(_, ended)| ended.elapsed() < RECENT);
        let start = recent.map_or(0, |(index, _)| index + 1);
        let mut causes: Vec<String> = Vec::new();
        for index in (start..self.remotes.len()).chain(0..start) {
            let remote = &self.remotes[index];
            let broker = format!("the broker at {}", remote.endpoint);
            let opened = with_timeout(&broker, SETUP_TIMEOUT, open(remote.clone())).await;
            *lock(&self.last) = Some((index, Instant::now()));
            match opened {
                Err(ConnectorError::Transient(cause)) if causes.contains(&cause) => {}
                Err(ConnectorError::Transient(cause)) => causes.push(cause),
                Ok(_) if !causes.is_empty() => {
                    tracing::warn!("{}; using {broker} instead", causes.join("; "));
                    return opened;
                }
                Ok(_) if index > 0 => {
                    tracing::info!("using {broker}");
                    return opened;
                }
                _ => return opened,
            }
        }
        Err(ConnectorError::Transient(causes.join("; ")))
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use tokio::time::advance;
    use weir_manifest::Endpoint;

    use super::*;

    fn three() -> Failover {
        let remote = |port| Remote {
            endpoint: Endpoint::new("node", port),
            tls: None,
        };
        Failover {
            remotes: [0, 1, 2].map(remote).into(),
            last: Mutex::default(),
        }
    }

    /// Each node is `u`p, `d`own, `s`ilent, or `r`efuses the login. Returns the one that was reached.
    async fn connect(failover: &Failover, nodes: &str) -> Result<u16, ConnectorError> {
        let open = |remote: Remote| async move {
            let port = remote.endpoint.port;
            match nodes.as_bytes()[usize::from(port)] {
                b'u' => Ok(port),
                b'd' => Err(ConnectorError::Transient(format!("{port} is down"))),
                b's' => pending().await,
                _ => Err(ConnectorError::LoginRefused(format!("{port} refuses"))),
            }
        };
        failover.connect(open).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_address_that_answers_is_used_unless_it_has_just_failed() {
        let failover = three();
        assert_eq!(connect(&failover, "dsu").await, Ok(2));
        advance(RECENT).await;
        assert_eq!(connect(&failover, "duu").await, Ok(1));
        advance(RECENT).await;
        assert_eq!(connect(&failover, "uuu").await, Ok(0));
        assert_eq!(connect(&failover, "uuu").await, Ok(1));
        assert_eq!(connect(&failover, "dud").await, Ok(1));
    }

    #[tokio::test(start_paused = true)]
    async fn an_outage_names_every_address_and_a_refusal_ends_the_round() {
        let failover = three();
        let all = "0 is down; the broker at node:1 did not answer within 15s; 2 is down";
        let outage = Err(ConnectorError::Transient(all.to_owned()));
        assert_eq!(connect(&failover, "dsd").await, outage);
        let refusal = Err(ConnectorError::LoginRefused("1 refuses".to_owned()));
        assert_eq!(connect(&failover, "dru").await, refusal);
        assert_eq!(connect(&failover, "dru").await, Ok(2));
    }
}
