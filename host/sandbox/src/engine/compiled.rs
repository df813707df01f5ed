//! Compiles and links a component, and checks that it implements `wit/child.wit`.

use std::{path::Path, sync::Arc};

use wasmtime::{
    GuestProfiler,
    component::{Component, types::ComponentItem},
};
use weir_core::Folder;
use weir_manifest::{Key, Problem, Size};

use super::{component_file::ComponentFile, sandbox::Sandbox};
use crate::{
    abi::{bindings::ChildPre, text::printable},
    instance::{InstanceState, TICK},
    replay::{ComponentSource, OfflineRun},
};

const INTERFACE: &str = "weir:child/child-transformation";

/// A component that implements `wit/child.wit`, linked and ready to instantiate.
pub struct CompiledComponent {
    pub digest: String,
    pub size: Size,
    pub(crate) source: ComponentSource,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) linked: ChildPre<InstanceState>,
}

/// An interface that a component imports, with the functions that it imports from it.
pub struct Import {
    pub interface: String,
    functions: Vec<String>,
}

impl Import {
    /// Whether this imports `function` from `interface`, which is given without a version.
    pub fn has(&self, interface: &str, function: &str) -> bool {
        self.interface.split('@').next() == Some(interface)
            && self.functions.iter().any(|it| it == function)
    }
}

impl CompiledComponent {
    pub(crate) fn component(&self) -> &Component {
        self.linked.instance_pre().component()
    }

    /// Starts sampling the instances of `run`, until [`OfflineRun::finish_profile`].
    pub fn start_profile(&self, run: &OfflineRun, name: &str) -> anyhow::Result<()> {
        let (engine, component) = (&self.sandbox.engine, self.component().clone());
        run.set_profiler(GuestProfiler::new_component(
            engine,
            name,
            TICK,
            component,
            [],
        )?);
        Ok(())
    }

    pub fn imports(&self) -> Vec<Import> {
        let engine = &self.sandbox.engine;
        let functions = |item: ComponentItem| match item {
            ComponentItem::ComponentInstance(instance) => (instance.exports(engine))
                .filter(|(_, export)| matches!(export.ty, ComponentItem::ComponentFunc(_)))
                .map(|(name, _)| printable(name))
                .collect(),
            _ => Vec::new(),
        };
        let component_type = self.component().component_type();
        let imports = component_type.imports(engine).map(|(name, import)| Import {
            interface: printable(name),
            functions: functions(import.ty),
        });
        imports.collect()
    }
}

impl Sandbox {
    /// Compiles in this process. `key` is where the manifest names `path`.
    pub async fn compile(
        self: &Arc<Self>,
        folder: &Folder,
        path: &Path,
        key: &Key,
    ) -> Result<CompiledComponent, Problem> {
        let (sandbox, folder, path, at) =
            (self.clone(), folder.clone(), path.to_owned(), key.clone());
        let compile = move || {
            let file = ComponentFile::read(folder.open_file(&path), folder.name(&path), at)?;
            let component = Component::from_binary(&sandbox.engine, &file.bytes);
            sandbox.link(
                component,
                &file,
                ComponentSource::Memory(file.bytes[..].into()),
            )
        };
        (tokio::task::spawn_blocking(compile).await)
            .map_err(|panic| key.problem(format!("the compiler failed: {panic}")))?
    }

    pub(super) fn link(
        self: Arc<Self>,
        component: wasmtime::Result<Component>,
        file: &ComponentFile,
        source: ComponentSource,
    ) -> Result<CompiledComponent, Problem> {
        let problem = |what: &str| file.problem(what);
        let component =
            component.map_err(|error| problem(&format!("cannot be compiled: {error:#}")))?;
        let component_type = component.component_type();
        let exports: Vec<&str> = component_type
            .exports(&self.engine)
            .map(|(name, _)| name)
            .collect();
        let contract = "build it with Weir's SDK, or against `wit/child.wit`";
        if !exports
            .iter()
            .any(|name| name.starts_with(&format!("{INTERFACE}@1.")))
        {
            let exports = match exports.is_empty() {
                true => "nothing".to_owned(),
                false => format!("`{}`", exports.join("`, `")),
            };
            let what = format!("does not export `{INTERFACE}@1.0.0`; it exports {exports}");
            return Err(problem(&what).fix(contract));
        }
        let linked = self.linker.instantiate_pre(&component).map_err(|error| {
            problem(&format!("needs something that Weir does not give: {error}"))
                .fix("a child may import only WASI 0.2")
        })?;
        let linked = ChildPre::new(linked).map_err(|error| {
            problem(&format!("does not fit `{INTERFACE}`: {error:#}")).fix(contract)
        })?;
        Ok(CompiledComponent {
            digest: file.digest.clone(),
            size: file.size,
            source,
            sandbox: self,
            linked,
        })
    }
}
