//! Parses a step's manifest, applies the tenant's limits to it, and loads its components.

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::Arc,
};

use weir_connectors::Connectors;
use weir_manifest::{Child, Count, Document, HttpGrant, Key, Manifest, Network, Problem, Size};

use super::{context::TenantContext, version::Version, version_error::VersionError};
use crate::protocol::TenantConfig;

const MAX_NAME_BYTES: usize = 200;

pub(super) fn is_step_name(name: &str) -> bool {
    let is_forbidden = |c: char| c == '/' || c.is_control();
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && !name.starts_with('.')
        && !name.contains(is_forbidden)
}

pub(super) fn step_name_rule() -> String {
    format!("a step's name has 1 to {MAX_NAME_BYTES} bytes, with no `/` and no `.` at its start")
}

/// A version whose components are not loaded yet.
pub(super) struct ParsedVersion {
    pub document: Document,
    pub manifest: Manifest,
}

impl ParsedVersion {
    pub fn parse(document: &mut Document, tenant: &TenantContext) -> Result<Self, VersionError> {
        let parsed =
            document.parse::<Connectors>(&|name| tenant.config.variables.get(name).cloned());
        let admitted = parsed.and_then(|mut manifest| {
            if !is_step_name(&document.step_name()) {
                return Err(Key::new("name").problem(step_name_rule()));
            }
            (manifest.replay.iter()).try_for_each(|it| {
                tenant
                    .folder
                    .admit(&it.dir, &Key::new("replay").join("dir"))
            })?;
            for (key, file) in manifest.schema_files() {
                tenant.folder.admit(&file.path, &key)?;
            }
            for (key, child) in manifest.children_mut() {
                tenant
                    .folder
                    .admit(&child.component, &key.join("component"))?;
                apply_tenant_limits(&tenant.config, child, &key)?;
            }
            Ok(manifest)
        });
        Ok(Self {
            manifest: admitted.map_err(|problem| VersionError::new(document, &problem))?,
            document: document.clone(),
        })
    }

    /// A path that is in `uploads` is read from its uploaded file, not from the tenant's folder.
    pub async fn load(
        mut self,
        tenant: &TenantContext,
        uploads: &[(PathBuf, PathBuf)],
    ) -> Result<Arc<Version>, VersionError> {
        let open = |path: &Path| match uploads.iter().find(|(named, _)| is_same_path(named, path)) {
            Some((_, upload)) => File::open(upload),
            None => tenant.folder.open_file(path),
        };
        (self.manifest.load_schemas(open)).map_err(|it| VersionError::new(&self.document, &it))?;
        let mut compiled = Vec::new();
        let children = self.manifest.children_mut();
        let children: Vec<_> = children
            .map(|(key, it)| (key, it.component.clone()))
            .collect();
        for (key, path) in children {
            let loaded = tenant
                .compiler
                .load(open(&path), &path, &key.join("component"), &tenant.disk)
                .await;
            compiled.push(loaded.map_err(|problem| VersionError::new(&self.document, &problem))?);
        }
        let Self { document, manifest } = self;
        Ok(Arc::new(Version {
            document,
            manifest,
            compiled,
        }))
    }
}

pub(super) fn is_same_path(a: &Path, b: &Path) -> bool {
    Path::new(".").join(a) == Path::new(".").join(b)
}

/// Caps the child's `memory` and `log_rate`, and rejects HTTP grants that the tenant lacks.
fn apply_tenant_limits(config: &TenantConfig, child: &mut Child, key: &Key) -> Result<(), Problem> {
    child.memory = child.memory.min(Size(config.memory_for_instances()));
    child.log_rate = Count(child.log_rate.0.min(config.log_rate));
    for (index, grant) in child.allow.http.iter_mut().enumerate() {
        let denied = |what: String| {
            (key.join("allow").join("http").join(index))
                .problem(format!("the tenant may not grant {what}"))
                .fix("have the operator add it to the tenant's `http`")
        };
        let allowed = config.http.iter().find(|it| it.origin == grant.origin);
        let allowed = allowed.ok_or_else(|| denied(format!("`{}`", grant.origin)))?;
        let is_outside =
            |Network(own): &&Network| !allowed.addresses.iter().any(|it| it.0.contains(own));
        if let Some(Network(outside)) = grant.addresses.iter().find(is_outside) {
            return Err(denied(format!("the addresses `{outside}`")));
        }
        if grant.addresses.is_empty() {
            *grant = HttpGrant::clone(allowed).into();
        }
    }
    Ok(())
}
