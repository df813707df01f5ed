//! Streams a step's manifest, components and descriptor set from a multipart form into temporary
//! files.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use axum::extract::multipart::{Field, Multipart, MultipartError, MultipartRejection};
use tempfile::TempDir;
use tokio::{fs::File, io::AsyncWriteExt, sync::OwnedSemaphorePermit, time::timeout};
use weir_manifest::{Decode, Size};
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
    let permit = (scope.tenant.upload_permits.clone().try_acquire_owned()).map_err(|_| {
        ApiError(
            429,
            "the tenant has too many uploads open; try again when one has ended".to_owned(),
        )
    })?;
    let folder = tempfile::tempdir_in(scope.tenant.uploads_folder()).map_err(save_failed)?;
    let reading = read(form, scope, folder.path());
    let upload = (timeout(TIMEOUT, reading).await)
        .map_err(|_| ApiError(408, format!("the upload took more than {TIMEOUT:?}")))??;
    Ok((upload, (folder, permit)))
}

async fn read(mut form: Multipart, scope: &TenantScope, folder: &Path) -> Result<Upload, ApiError> {
    let (mut manifest, mut files) = (None, Vec::new());
    let disk = Size(scope.tenant.config.disk);
    while let Some(part) = form.next_field().await? {
        match (part.name(), part.file_name().map(PathBuf::from)) {
            (Some("manifest"), _) if manifest.is_none() => {
                save(part, manifest.insert(folder.join("manifest")), MAX_MANIFEST).await?;
            }
            (Some(kind @ ("component" | "descriptor_set")), Some(path))
                if files.len() <= MAX_COMPONENTS && path.as_os_str().len() <= MAX_PATH_BYTES =>
            {
                let file = folder.join(files.len().to_string());
                let limit = if kind == "component" {
                    ComponentFile::MAX_SIZE
                } else {
                    Decode::MAX_DESCRIPTOR_SET
                };
                save(part, &file, limit.min(disk)).await?;
                files.push((path, file));
            }
            _ => {
                return Err(ApiError::bad_request(format!(
                    "the form takes one `manifest`, and up to {MAX_COMPONENTS} `component`s and `descriptor_set`s with their paths as file names"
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

async fn save(mut part: Field<'_>, path: &Path, limit: Size) -> Result<(), ApiError> {
    let (mut file, mut size) = (File::create(path).await.map_err(save_failed)?, 0);
    while let Some(chunk) = part.chunk().await? {
        size += chunk.len();
        if size > limit.0 {
            return Err(ApiError(
                413,
                format!(
                    "a {} may be at most {limit}",
                    part.name().unwrap_or_default()
                ),
            ));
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
