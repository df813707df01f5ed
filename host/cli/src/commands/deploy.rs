//! `weir deploy`: sends a manifest, and the components and descriptor set that it names, to a host.

use std::{
    collections::BTreeSet,
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, bail};
use clap::Args;
use reqwest::{
    Method,
    multipart::{Form, Part},
};
use weir_manifest::{Document, SchemaFile};
use weir_sandbox::ComponentFile;
use weir_server::status::{ShadowReport, StepStatus};

use crate::{
    client::RemoteArgs,
    exit::{Exit, UsageError},
    local::find_one_manifest,
    output::{print, sanitize, tables},
};

#[derive(Args)]
pub struct DeployArgs {
    /// A step's manifest, or a child's folder
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Change nothing: run its components beside the live ones, and report where they differ
    #[arg(long)]
    shadow: bool,
    /// How long the shadow runs
    #[arg(long, value_name = "TIME", default_value = "10s", requires = "shadow", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// End the shadow after this many batches
    #[arg(long, value_name = "N", requires = "shadow")]
    batches: Option<u64>,
    /// Print the API's response
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    remote: RemoteArgs,
}

impl DeployArgs {
    pub async fn run(self) -> anyhow::Result<Exit> {
        let (name, form) = build_form(&find_one_manifest(&self.path)?).map_err(UsageError::from)?;
        let client = self.remote.connect()?;
        let target = client.find(&name, true).await?;
        if !self.shadow {
            let status: StepStatus = client
                .call(client.request(Method::PUT, &target, "").multipart(form))
                .await?;
            return Ok(print(
                match self.json {
                    true => serde_json::to_string(&status)?,
                    false => sanitize(&format!(
                        "step `{}/{name}` is deployed, and {}",
                        target.tenant, status.state
                    )),
                } + "\n",
            ));
        }
        let request = (client
            .request(Method::POST, &target, "shadow")
            .multipart(form))
        .query(&[(
            "duration",
            humantime::format_duration(self.duration).to_string(),
        )])
        .query(&[("batches", self.batches)]);
        let report: ShadowReport = client.call(request).await?;
        print(match self.json {
            true => serde_json::to_string(&report)? + "\n",
            false => tables::shadow(&report),
        });
        Ok(if report.batches > 0 && report.differences.is_empty() {
            Exit::Clean
        } else {
            Exit::Failed
        })
    }
}

/// Returns the step's name and the upload. Validation is left to the host, because only it has the
/// tenant's variables.
fn build_form(path: &Path) -> anyhow::Result<(String, Form)> {
    let document =
        Document::read(path).with_context(|| format!("cannot read `{}`", path.display()))?;
    let manifest = toml::from_str::<serde_json::Value>(document.text()).unwrap_or_default();
    let name = manifest["name"]
        .as_str()
        .map_or_else(|| document.step_name(), str::to_owned);
    if name.is_empty() || name.starts_with('.') || name.contains('/') || name.contains("${") {
        bail!(
            "`{}` cannot be deployed as step `{}`; give it a `name` with no variable, no `/` and no `.` at its start",
            path.display(),
            sanitize(&name)
        );
    }
    let downstream = manifest["downstream"].as_array().into_iter().flatten();
    let children = downstream.chain([&manifest["child"]]);
    let mut components: Vec<&str> = children.filter_map(|it| it["component"].as_str()).collect();
    components.sort();
    components.dedup();

    let mut form = Form::new().part("manifest", Part::text(document.text().to_owned()));
    let components = components
        .into_iter()
        .map(|it| ("component", it, ComponentFile::MAX_SIZE));
    let lookups = manifest["lookup"].as_array().into_iter().flatten();
    let decodes = lookups.chain([&manifest]).map(|it| &it["decode"]);
    let sections = decodes.chain(manifest["downstream"].as_array().into_iter().flatten());
    let schemas = sections.flat_map(|it| {
        let of_schemas = [&it["schema"], &it["key_schema"]]
            .into_iter()
            .flat_map(|it| {
                [
                    ("schema", it),
                    ("schema", &it["file"]),
                    ("descriptor_set", &it["descriptor_set"]),
                ]
            });
        of_schemas.chain([("descriptor_set", &it["descriptor_set"])])
    });
    let schemas = schemas.filter_map(|(part, it)| Some((part, it.as_str()?)));
    let schemas = BTreeSet::from_iter(schemas).into_iter();
    let schemas = schemas.map(|(part, it)| (part, it, SchemaFile::MAX_SIZE));
    for (part, named, limit) in components.chain(schemas) {
        let file = document.folder().join(named);
        match file.metadata().map(|it| it.len() as usize) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                tracing::warn!(
                    "`{}` is not here, so the host's own is used",
                    file.display()
                );
                continue;
            }
            Ok(size) if size > limit.0 => {
                bail!("`{}` is larger than {limit}", file.display())
            }
            _ => {}
        }
        let bytes = fs::read(&file).with_context(|| format!("cannot read `{}`", file.display()))?;
        form = form.part(part, Part::bytes(bytes).file_name(named.to_owned()));
    }
    Ok((name, form))
}
