//! Compiles and links a component, and checks that it implements a contract in `wit`.

use std::{path::Path, sync::Arc};

use wasmtime::{
    GuestProfiler,
    component::{Component, InstancePre, types::ComponentItem},
};
use weir_core::Folder;
use weir_manifest::{Key, Problem, Size};

use super::{component_file::ComponentFile, sandbox::Sandbox};
use crate::{
    abi::{
        bindings::{contract, keyed},
        exports::Contracts,
        text::printable,
    },
    instance::{InstanceState, TICK},
    replay::{ComponentSource, OfflineRun},
};

const PLAIN: &str = "weir:child/child-transformation";
const KEYED: &str = "weir:keyed/keyed-transformation";

/// A component that implements one contract or both, linked and ready to instantiate.
pub struct CompiledComponent {
    pub digest: String,
    pub size: Size,
    pub(crate) source: ComponentSource,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) linked: InstancePre<InstanceState>,
    pub(crate) contracts: Contracts,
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
        self.linked.component()
    }

    /// Whether it can run without `state`.
    pub fn is_plain(&self) -> bool {
        self.contracts.plain.is_some()
    }

    /// Whether it can run with `state`.
    pub fn is_keyed(&self) -> bool {
        self.contracts.keyed.is_some()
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
        let rebuild = |file: &str| format!("build it with Weir's SDK, or against `{file}`");
        let has = |interface| {
            let prefix = format!("{interface}@1.");
            exports.iter().any(|name| name.starts_with(&prefix))
        };
        if !has(PLAIN) && !has(KEYED) {
            let exports = match exports.is_empty() {
                true => "nothing".to_owned(),
                false => format!("`{}`", exports.join("`, `")),
            };
            let what =
                format!("does not export `{PLAIN}@1.0.0` or `{KEYED}@1.0.0`; it exports {exports}");
            return Err(problem(&what).fix(rebuild("wit/child.wit")));
        }
        let linked = self.linker.instantiate_pre(&component).map_err(|error| {
            problem(&format!("needs something that Weir does not give: {error}"))
                .fix("a child may import only WASI 0.2")
        })?;
        let misfit = |interface: &str, file: &str, error: wasmtime::Error| {
            problem(&format!("does not fit `{interface}`: {error:#}")).fix(rebuild(file))
        };
        let plain = has(PLAIN).then(|| contract::GuestIndices::new(&linked));
        let keyed = has(KEYED).then(|| keyed::GuestIndices::new(&linked));
        let contracts = Contracts {
            plain: (plain.transpose()).map_err(|it| misfit(PLAIN, "wit/child.wit", it))?,
            keyed: (keyed.transpose()).map_err(|it| misfit(KEYED, "wit/keyed/keyed.wit", it))?,
        };
        Ok(CompiledComponent {
            digest: file.digest.clone(),
            size: file.size,
            source,
            sandbox: self,
            linked,
            contracts,
        })
    }
}
