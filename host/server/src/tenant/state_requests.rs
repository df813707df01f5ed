//! Reads, imports and resets a step's keyed state.

use std::{fs::File, io::BufReader, sync::Arc};

use serde_json::{Value as Json, json};
use tracing::Instrument;
use weir_core::{Checkpoint, blocking};
use weir_runtime::{PlannedStep, StateFinder};
use weir_state::{
    DiskStore, StateMemory,
    admin::{AdminError, CommittedState, Replaced},
};

use super::step_supervisor::StepSupervisor;
use crate::{error::ApiError, protocol::StateRequest, status::StateReplaced};

impl StepSupervisor {
    pub async fn serve_state(self: &Arc<Self>, request: StateRequest) -> Result<Json, ApiError> {
        let access = &self.state_access;
        Ok(match request {
            StateRequest::Read(query) => {
                let mut state = self.find_state();
                if access.path.exists() {
                    // If this fails and the state is in the store, the read says why.
                    state.store = access.open(false, StateMemory::ADMIN).await.ok();
                }
                if let Some(store) = state.store.clone() {
                    self.check_room_for_read(store).await?;
                }
                json!(access.read(state.read(query).await?).await?)
            }
            StateRequest::ResumeRead(id) => {
                let read = access.resume_read(id).await;
                // The response has begun, and can no longer say this.
                if let Err(ApiError(_, cause)) = &read {
                    (self.span).in_scope(|| tracing::warn!("a read of the state failed: {cause}"));
                }
                json!(read?)
            }
            StateRequest::EndRead(id) => {
                access.end_read(id);
                Json::Null
            }
            StateRequest::Import(path) => {
                let disk = &self.tenant.disk;
                disk.measure().await;
                disk.check().map_err(|excess| ApiError(507, excess))?;
                let file = File::open(path).map_err(|it| ApiError::unavailable(it.to_string()))?;
                let importing = self.find_state().import(Box::new(BufReader::new(file)));
                json!(self.replace_state("imported", importing).await?)
            }
            StateRequest::Reset => {
                let resetting = self.find_state().reset();
                json!(self.replace_state("reset", resetting).await?)
            }
        })
    }

    /// A read of a changelog restores a second copy, which must not stop the tenant's steps.
    async fn check_room_for_read(&self, store: Arc<DiskStore>) -> Result<(), ApiError> {
        let found = blocking(move || CommittedState::of_store(store)).await;
        let Ok(None) = found else { return Ok(()) };
        let room = self
            .tenant
            .disk
            .check_room_for_copy(&self.state_access.path);
        room.await.map_err(|excess| ApiError(507, excess))
    }

    fn find_state(
        self: &Arc<Self>,
    ) -> StateFinder<impl Future<Output = Result<PlannedStep, AdminError>> + use<>> {
        let supervisor = self.clone();
        let plan = async move {
            let cause = "the step is cancelled or invalid; deploy it, and then pause it";
            let version = supervisor.version().ok_or_else(|| cause.to_owned())?;
            let planned = version.plan(&supervisor.tenant).await;
            planned.map_err(|error| AdminError::Failed(error.line))
        };
        StateFinder {
            checkpoint: Some(Checkpoint::new(&self.tenant.config.state, &self.name)),
            is_exactly_once: self
                .version()
                .is_some_and(|it| it.manifest.is_exactly_once()),
            store: None,
            plan,
        }
    }

    async fn replace_state(
        &self,
        verb: &str,
        replacing: impl Future<Output = Result<Replaced, AdminError>>,
    ) -> Result<StateReplaced, ApiError> {
        let Some(_stopped) = self.keep_stopped().await else {
            return Err(ApiError::conflict(format!(
                "step `{}` is running, or is about to; pause it first",
                self.name
            )));
        };
        self.state_access.end_reads().await;
        let replaced = replacing.instrument(self.span.clone()).await?;
        (self.stats).set_state_size(replaced.new.keys, replaced.new.bytes);
        (self.span).in_scope(|| tracing::info!("its state was {verb}"));
        self.tenant.disk.measure().await;
        Ok(replaced.into())
    }
}

impl From<AdminError> for ApiError {
    fn from(error: AdminError) -> Self {
        match error {
            AdminError::Invalid(cause) => Self::invalid(cause),
            AdminError::Failed(cause) => Self::conflict(cause),
        }
    }
}
