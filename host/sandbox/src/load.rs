//! From a file to a component that is known to fit the contract.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use sha2::{Digest, Sha256};
use wasmtime::component::{Component, types::ComponentItem};
use weir_manifest::{Key, Problem, Size};

use crate::{Sandbox, bindings::ChildPre, log::printable, store::State};

const MAX_COMPONENT: Size = Size::mebibytes(128);

const INTERFACE: &str = "weir:child/child-transformation";

/// The first bytes of all WebAssembly, and the layer that marks a component.
const MAGIC: &[u8] = b"\0asm";
const COMPONENT_LAYER: [u8; 2] = [1, 0];

/// A component that fits the contract.
pub struct Compiled {
    pub digest: String,
    pub bytes: Arc<[u8]>,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) linked: ChildPre<State>,
}

/// An interface that a component imports, and the functions that it uses of it.
pub struct Import {
    pub interface: String,
    functions: Vec<String>,
}

impl Import {
    /// `interface` has no version.
    pub fn has(&self, interface: &str, function: &str) -> bool {
        self.interface.split('@').next() == Some(interface)
            && self.functions.iter().any(|it| it == function)
    }
}

impl Compiled {
    pub(crate) fn component(&self) -> &Component {
        self.linked.instance_pre().component()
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
        let kind = self.component().component_type();
        let imports = kind.imports(engine).map(|(name, import)| Import {
            interface: printable(name),
            functions: functions(import.ty),
        });
        imports.collect()
    }
}

impl Sandbox {
    /// Only WebAssembly is accepted, never precompiled native code. `key` is where `path` is named.
    pub async fn compile(self: &Arc<Self>, path: &Path, key: &Key) -> Result<Compiled, Problem> {
        let (sandbox, path, at) = (self.clone(), path.to_owned(), key.clone());
        tokio::task::spawn_blocking(move || sandbox.compile_now(&path, &at))
            .await
            .map_err(|panic| key.problem(format!("the compiler failed: {panic}")))?
    }

    fn compile_now(self: Arc<Self>, path: &Path, key: &Key) -> Result<Compiled, Problem> {
        let problem = |what: &str| key.problem(format!("`{}` {}", path.display(), printable(what)));
        let build = "build the child with `weir build`";

        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| {
                file.take(MAX_COMPONENT.0 as u64 + 1)
                    .read_to_end(&mut bytes)
            })
            .map_err(|error| {
                problem(&format!("cannot be read: {error}"))
                    .fix("build it first, with `weir build`; the path is relative to the manifest")
            })?;
        if bytes.len() > MAX_COMPONENT.0 {
            return Err(problem(&format!("is larger than {MAX_COMPONENT}")));
        }
        if !bytes.starts_with(MAGIC) || bytes.len() < 8 {
            return Err(problem("is not a WebAssembly binary").fix(build));
        }
        if bytes[6..8] != COMPONENT_LAYER {
            return Err(problem("is a core module, not a component").fix(build));
        }
        let component = Component::from_binary(&self.engine, &bytes)
            .map_err(|error| problem(&format!("cannot be compiled: {error:#}")))?;

        let kind = component.component_type();
        let exports: Vec<&str> = kind.exports(&self.engine).map(|(name, _)| name).collect();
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
        Ok(Compiled {
            digest: format!("sha256:{:x}", Sha256::digest(&bytes)),
            bytes: bytes.into(),
            sandbox: self,
            linked,
        })
    }
}
