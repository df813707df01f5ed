//! Streams uploads into temporary files: a step's manifest, components and descriptor set from a
//! multipart form, or an export of its state.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{
    body::{Body, Bytes},
    extract::multipart::{Field, Multipart, MultipartError, MultipartRejection},
};
use futures::{Stream, TryStreamExt};
use tempfile::TempDir;
use tokio::{fs::File, io::AsyncWriteExt, sync::OwnedSemaphorePermit, time::timeout};
use weir_manifest::{SchemaFile, Size};
use weir_sandbox::ComponentFile;

use super::access::TenantScope;
use crate::{error::ApiError, protocol::Upload};

pub(super) const MAX_UPLOAD: Size = Size::mebibytes(256);
const MAX_MANIFEST: Size = Size::mebibytes(1);
const MAX_COMPONENTS: usize = 257;
const MAX_PATH_BYTES: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(300);

/// Dropping this deletes the files, and releases the tenant's upload permit.
pub(super) type UploadGuard = (TempDir, OwnedSemaphorePermit);

pub(super) async fn receive(
    scope: &TenantScope,
    form: Result<Multipart, MultipartRejection>,
) -> Result<(Upload, UploadGuard), ApiError> {
    let form = form.map_err(|_| ApiError::bad_request("send a `multipart/form-data` form"))?;
    let guard = prepare(scope)?;
    Ok((in_time(read(form, scope, guard.0.path())).await?, guard))
}

/// The body may be as large as the tenant's `disk`.
pub(super) async fn receive_body(
    scope: &TenantScope,
    body: Body,
) -> Result<(PathBuf, UploadGuard), ApiError> {
    let guard = prepare(scope)?;
    let (path, limit) = (guard.0.path().join("body"), Size(scope.tenant.config.disk));
    let chunks = body.into_data_stream().map_err(ApiError::bad_request);
    in_time(save_chunks(chunks, "file", &path, limit)).await?;
    Ok((path, guard))
}

/// Uploads and reads of state share these permits, since both hold disk space.
pub(super) fn permit(scope: &TenantScope) -> Result<OwnedSemaphorePermit, ApiError> {
    let cause =
        "the tenant has too many uploads or reads of state open; try again when one has ended";
    let permit = scope.tenant.upload_permits.clone().try_acquire_owned();
    permit.map_err(|_| ApiError(429, cause.to_owned()))
}

fn prepare(scope: &TenantScope) -> Result<UploadGuard, ApiError> {
    let permit = permit(scope)?;
    let folder = tempfile::tempdir_in(scope.tenant.uploads_folder()).map_err(save_failed)?;
    Ok((folder, permit))
}

async fn in_time<T>(reading: impl Future<Output = Result<T, ApiError>>) -> Result<T, ApiError> {
    (timeout(TIMEOUT, reading).await)
        .map_err(|_| ApiError(408, format!("the upload took more than {TIMEOUT:?}")))?
}

async fn read(mut form: Multipart, scope: &TenantScope, folder: &Path) -> Result<Upload, ApiError> {
    let (mut manifest, mut files) = (None, Vec::new());
    let disk = Size(scope.tenant.config.disk);
    while let Some(part) = form.next_field().await? {
        match (part.name(), part.file_name().map(PathBuf::from)) {
            (Some("manifest"), _) if manifest.is_none() => {
                save(part, manifest.insert(folder.join("manifest")), MAX_MANIFEST).await?;
            }
            (Some(kind @ ("component" | "descriptor_set" | "schema")), Some(path))
                if files.len() <= MAX_COMPONENTS && path.as_os_str().len() <= MAX_PATH_BYTES =>
            {
                let file = folder.join(files.len().to_string());
                let limit = if kind == "component" {
                    ComponentFile::MAX_SIZE
                } else {
                    SchemaFile::MAX_SIZE
                };
                save(part, &file, limit.min(disk)).await?;
                files.push((path, file));
            }
            _ => {
                return Err(ApiError::bad_request(format!(
                    "the form takes one `manifest`, and up to {MAX_COMPONENTS} `component`s, `descriptor_set`s and `schema`s with their paths as file names"
                )));
            }
        }
    }
    Ok(Upload {
        step: scope.step.clone(),
        manifest: manifest.ok_or_else(|| ApiError::bad_request("the form has no `manifest`"))?,
        files,
    })
}

async fn save(part: Field<'_>, path: &Path, limit: Size) -> Result<(), ApiError> {
    let name = part.name().unwrap_or_default().to_owned();
    save_chunks(part.map_err(ApiError::from), &name, path, limit).await
}

async fn save_chunks(
    mut chunks: impl Stream<Item = Result<Bytes, ApiError>> + Unpin,
    what: &str,
    path: &Path,
    limit: Size,
) -> Result<(), ApiError> {
    let (mut file, mut size) = (File::create(path).await.map_err(save_failed)?, 0);
    while let Some(chunk) = chunks.try_next().await? {
        size += chunk.len();
        if size > limit.0 {
            return Err(ApiError(413, format!("a {what} may be at most {limit}")));
        }
        file.write_all(&chunk).await.map_err(save_failed)?;
    }
    file.flush().await.map_err(save_failed)
}

fn save_failed(error: std::io::Error) -> ApiError {
    ApiError::unavailable(format!("the upload cannot be saved: {error}"))
}

impl From<MultipartError> for ApiError {
    fn from(error: MultipartError) -> Self {
        match error.status().as_u16() {
            413 => Self(413, format!("an upload may be at most {MAX_UPLOAD}")),
            _ => Self::bad_request(error.body_text()),
        }
    }
}
