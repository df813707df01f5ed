//! Keeps the clients of one source or sink supplied with a current token.

use std::{
    collections::HashMap,
    ffi::CString,
    io,
    ops::Deref,
    sync::{Arc, LazyLock, Mutex, mpsc},
    time::Duration,
};

use tokio::{
    runtime::{Builder, Runtime},
    time::sleep,
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::Instrument;
use weir_core::{ConnectorError, lock};
use weir_manifest::Secret;

use super::{
    ffi::{HasClient, Slotted, TokenSlot},
    msk::MskSigner,
};
use crate::common::oauth::{TokenCache, TokenService};

/// How often the renewal looks whether a new token is due.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// As long as the pipeline waits after a refused login, since services lock accounts.
const RETRY_REFUSED: Duration = Duration::from_secs(120);

/// Clients are made on threads that have no runtime, and a busy step must not delay a renewal.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("weir-tokens");
    builder.enable_all().build()
});

pub(super) enum Issuer {
    OAuth(Box<TokenService>),
    Msk(Box<MskSigner>),
}

pub(crate) struct TokenLogin {
    issuer: Issuer,
    extensions: Vec<CString>,
    /// Equal for two logins of the same principal.
    identity: Secret,
    cache: TokenCache,
    clients: Mutex<Clients>,
}

#[derive(Default)]
struct Clients {
    /// Each live client's slot, and the token that is in it.
    slots: HashMap<u64, (TokenSlot, Secret)>,
    last_id: u64,
    /// Runs while there are clients.
    renewal: Option<AbortOnDropHandle<()>>,
}

/// A client that gets each new token, if its login has tokens.
pub(crate) struct LoggedIn<T> {
    _registration: Option<Registration>,
    client: Slotted<T>,
}

struct Registration(Arc<TokenLogin>, u64);

impl Drop for Registration {
    fn drop(&mut self) {
        let mut clients = lock(&self.0.clients);
        clients.slots.remove(&self.1);
        if clients.slots.is_empty() {
            clients.renewal = None;
        }
    }
}

impl<T: HasClient> LoggedIn<T> {
    /// Waits for a token, and then creates the client. This blocks the thread.
    pub fn create(
        login: Option<&Arc<TokenLogin>>,
        cancelled: &CancellationToken,
        create: impl FnOnce() -> Result<T, ConnectorError>,
    ) -> Result<Self, ConnectorError> {
        let token = login.map(|it| it.wait_for_token(cancelled)).transpose()?;
        let (client, slot) = Slotted::new(create()?);
        let registration = login.zip(token).map(|(it, token)| it.register(slot, token));
        Ok(Self {
            _registration: registration.transpose()?,
            client,
        })
    }
}

impl<T> Deref for LoggedIn<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.client
    }
}

impl TokenLogin {
    pub(super) fn new(issuer: Issuer, extensions: Vec<CString>, identity: Secret) -> Self {
        Self {
            issuer,
            extensions,
            identity,
            cache: TokenCache::default(),
            clients: Mutex::default(),
        }
    }

    pub(super) fn is_msk(&self) -> bool {
        matches!(self.issuer, Issuer::Msk(_))
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.identity.expose() == other.identity.expose()
    }

    /// What to check when the brokers refuse a new token.
    pub fn advice(&self) -> &'static str {
        match self.issuer {
            Issuer::OAuth(_) => {
                "check `oauth.scope` and `sasl_extensions`, and that the brokers accept the tokens' \
                 issuer and audience"
            }
            Issuer::Msk(_) => {
                "check the credentials and the region in `aws`, and that their policy allows \
                 `kafka-cluster:Connect`"
            }
        }
    }

    /// Makes the next client get a new token.
    pub fn discard_token(&self) {
        self.cache.discard();
    }

    async fn token(&self) -> Result<Secret, ConnectorError> {
        match &self.issuer {
            Issuer::OAuth(service) => self.cache.get(service.fetch()).await,
            Issuer::Msk(signer) => self.cache.get(signer.token()).await,
        }
    }

    fn wait_for_token(
        self: &Arc<Self>,
        cancelled: &CancellationToken,
    ) -> Result<Secret, ConnectorError> {
        let (this, cancelled, (sender, token)) = (self.clone(), cancelled.clone(), mpsc::channel());
        let _task = spawn(async move {
            if let Some(token) = cancelled.run_until_cancelled(this.token()).await {
                sender.send(token).ok();
            }
        })?;
        let closed = || ConnectorError::Transient("the connection has been closed".to_owned());
        token.recv().map_err(|_| closed())?
    }

    fn register(
        self: &Arc<Self>,
        slot: TokenSlot,
        token: Secret,
    ) -> Result<Registration, ConnectorError> {
        slot.set(token.expose(), &self.extensions)?;
        let mut clients = lock(&self.clients);
        if clients.renewal.is_none() {
            clients.renewal = Some(spawn(self.clone().keep_renewing())?);
        }
        let id = clients.last_id + 1;
        clients.last_id = id;
        clients.slots.insert(id, (slot, token));
        Ok(Registration(self.clone(), id))
    }

    /// After a failure the clients keep their token. Once the brokers refuse that, the step
    /// reconnects, and then waits for a new one.
    async fn keep_renewing(self: Arc<Self>) {
        let mut wait = CHECK_INTERVAL;
        loop {
            sleep(wait).await;
            let Err(error) = self.token().await.and_then(|it| self.hand_out(&it)) else {
                wait = CHECK_INTERVAL;
                continue;
            };
            wait = match error {
                ConnectorError::LoginRefused(_) => RETRY_REFUSED,
                _ => RETRY_INTERVAL,
            };
            tracing::warn!("cannot renew the Kafka token: {error}; trying again in {wait:?}");
        }
    }

    fn hand_out(&self, token: &Secret) -> Result<(), ConnectorError> {
        for (slot, held) in lock(&self.clients).slots.values_mut() {
            if held.expose() != token.expose() {
                slot.set(token.expose(), &self.extensions)?;
                *held = token.clone();
            }
        }
        Ok(())
    }
}

fn spawn(
    task: impl Future<Output = ()> + Send + 'static,
) -> Result<AbortOnDropHandle<()>, ConnectorError> {
    let no_thread = |error| ConnectorError::Permanent(format!("cannot start a thread: {error}"));
    let runtime = RUNTIME.as_ref().map_err(no_thread)?;
    Ok(AbortOnDropHandle::new(
        runtime.spawn(task.in_current_span()),
    ))
}
