//! Asks a component which fields it reads, through the optional export `input-declaration`.

use std::sync::Arc;

use wasmtime::{Store, component::ComponentExportIndex};
use weir_core::{Folder, records::Field};
use weir_manifest::{Child, Key, Manifest, Problem};

use crate::{
    abi::{bindings::records as wit, outcome},
    call::{CallError, finish_call, start_cause, with_timeout},
    engine::CompiledComponent,
    grants::ChildContext,
    instance::{InstanceState, Prints, new_store},
    replay::OfflineRun,
};

const INTERFACE: &str = "weir:child/input-declaration@1.0.0";
const FUNCTION: &str = "input-fields";

impl CompiledComponent {
    /// What this component declares as the step's own child. It is not asked if the manifest has
    /// `[fields]`, which takes precedence.
    pub async fn declared_in(&self, manifest: &Manifest) -> Result<Option<Vec<Field>>, Problem> {
        let Some(config) = manifest
            .child
            .as_ref()
            .filter(|_| manifest.fields.is_empty())
        else {
            return Ok(None);
        };
        self.declared_fields(config).await.map_err(|cause| {
            let name = config.name();
            (Key::new("child").join("component"))
                .problem(format!(
                    "child `{name}` cannot say which fields it reads: {cause}"
                ))
                .fix("correct the child, or list its fields in `[fields]`")
        })
    }

    /// The fields that the component reads, or `None` if it does not say.
    pub async fn declared_fields(&self, config: &Child) -> Result<Option<Vec<Field>>, String> {
        let component = self.component();
        let Some(interface) = component.get_export_index(None, INTERFACE) else {
            return Ok(None);
        };
        let function = (component.get_export_index(Some(&interface), FUNCTION))
            .ok_or_else(|| format!("its `{INTERFACE}` has no `{FUNCTION}`"))?;
        let context = context(config).map_err(|problem| problem.message)?;
        let mut needed = 0;
        loop {
            let permit = self.sandbox.pool.acquire(needed).await;
            // Declared after the permit, so that the store is dropped before its slot is released.
            let mut store = new_store(
                &self.sandbox.engine,
                &context,
                None,
                permit.reservation,
                Prints::Discarded,
            );
            match with_timeout(&self.sandbox, config, self.ask(&mut store, function)).await {
                Ok(fields) => return fields.map(validate).transpose(),
                Err(CallError::NeedsMemory(more)) => needed = more,
                Err(CallError::Failed(failure)) => return Err(start_cause(failure)),
            }
        }
    }

    async fn ask(
        &self,
        store: &mut Store<InstanceState>,
        function: ComponentExportIndex,
    ) -> wasmtime::Result<Option<Vec<wit::Field>>> {
        let instance = self.linked.instantiate_async(&mut *store).await?;
        let function = (instance.get_typed_func(&mut *store, function)).map_err(|error| {
            wasmtime::format_err!("its `{FUNCTION}` does not fit `wit/child.wit`: {error:#}")
        })?;
        let returned = function.call_async(&mut *store, ()).await;
        let (fields,) = finish_call(returned, store)?;
        Ok(fields)
    }
}

/// The instance gets the child's variables, but no folders and no HTTP, so asking has no effects.
fn context(config: &Child) -> Result<Arc<ChildContext>, Problem> {
    let mut config = config.clone();
    config.allow.dirs.clear();
    config.allow.http.clear();
    // An offline run keeps the host's notes out of the step's log.
    let offline = Some(OfflineRun::new(Default::default()));
    ChildContext::open(&config, &Key::new("child"), &Folder::current_dir(), offline).map(Arc::new)
}

/// The fields of an input have the same limits as those of an output.
fn validate(fields: Vec<wit::Field>) -> Result<Vec<Field>, String> {
    outcome::fields(&fields, "field").map_err(|error| error.to_string())
}
