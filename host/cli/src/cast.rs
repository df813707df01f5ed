//! A child of a running step, and all that is needed to load it again.

use std::{path::PathBuf, sync::Arc};

use tracing::{Instrument, Span};
use weir_manifest::{self as manifest, Key, Problem};
use weir_pipeline::{Child, Swappable, records::Field};
use weir_sandbox::{Compiled, Role, Sandbox, Stage, StartError, WasmChild, replay::Shelf};

pub struct Part {
    pub sandbox: Arc<Sandbox>,
    pub config: manifest::Child,
    pub key: Key,
    pub folder: PathBuf,
    pub step: String,
    pub input: Vec<Field>,
    pub shelf: Option<Arc<Shelf>>,
}

pub struct Cast {
    pub child: Arc<Swappable>,
    pub warning: Option<Problem>,
    part: Part,
    span: Span,
}

pub enum Swap {
    Done,
    Unchanged,
    OtherOutputs,
}

impl Part {
    pub async fn cast(self) -> Result<Cast, Problem> {
        let compiled = self.compile().await?;
        Ok(Cast {
            child: Arc::new(Swappable::new(self.start(&compiled).await?)),
            warning: self.missing_grant(&compiled),
            part: self,
            span: Span::current(),
        })
    }

    async fn compile(&self) -> Result<Compiled, Problem> {
        let path = self.folder.join(&self.config.component);
        self.sandbox
            .compile(&path, &self.key.join("component"))
            .await
    }

    async fn start(&self, compiled: &Compiled) -> Result<Arc<dyn Child>, Problem> {
        let role = Role {
            config: &self.config,
            key: &self.key,
            folder: &self.folder,
            step: &self.step,
            parameters: self.config.parameters_json(),
            input: &self.input,
            stage: Stage::Live(self.shelf.clone()),
        };
        match WasmChild::start(compiled, role).await {
            Ok(child) => Ok(Arc::new(child)),
            Err(StartError::Grant(problem)) => Err(problem),
            Err(StartError::Init(cause)) => {
                let cause = format!("child `{}` cannot start: {cause}", self.config.name());
                Err(self.key.join("component").problem(cause))
            }
        }
    }

    fn missing_grant(&self, compiled: &Compiled) -> Option<Problem> {
        let sends =
            (compiled.imports().iter()).any(|it| it.has("wasi:http/outgoing-handler", "handle"));
        (sends && self.config.allow.http.is_empty()).then(|| {
            let name = self.config.name();
            (self.key.join("component"))
                .problem(format!(
                    "child `{name}` can send HTTP requests, and each would be denied"
                ))
                .fix("list the origins that it needs in `allow.http`")
        })
    }
}

impl Cast {
    /// Takes up the component's file as it is now.
    pub async fn reload(&self) -> Result<Swap, Problem> {
        let reloading = async {
            let compiled = self.part.compile().await?;
            if compiled.digest == self.child.digest() {
                return Ok(Swap::Unchanged);
            }
            if !self.child.swap(self.part.start(&compiled).await?) {
                return Ok(Swap::OtherOutputs);
            }
            tracing::info!(
                "swapped in the new build of child `{}`",
                self.part.config.name()
            );
            Ok(Swap::Done)
        };
        reloading.instrument(self.span.clone()).await
    }
}
