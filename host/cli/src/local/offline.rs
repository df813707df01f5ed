//! Loads the child or the step that an author's command names, to run it without its source and sinks.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::anyhow;
use clap::Args;
use weir_author::{ChildUnderTest, Package, StepUnderTest};
use weir_connectors::{BuildContext, Connectors};
use weir_core::{
    Folder,
    records::{Field, FieldType},
};
use weir_formats::{FieldDecoder, input_fields};
use weir_manifest::{Child, Document, Key, Lookup, Manifest, Problem, Severity};
use weir_runtime::{find_manifests, unreadable_report};
use weir_sandbox::CompiledComponent;

use crate::{args::CacheArgs, exit::UsageError, output::Console};

#[derive(Args)]
pub struct ChildArgs {
    /// A child's folder, or a step's manifest
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Use this build instead of the manifest's
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheArgs,
}

type Parse = fn(&mut Document, &dyn Fn(&str) -> Option<String>) -> Result<Manifest, Problem>;

/// A manifest that was read without its broker and its secrets.
struct OfflineStep {
    document: Document,
    manifest: Manifest,
}

impl ChildArgs {
    pub async fn load(&self, console: &Console) -> anyhow::Result<(ChildUnderTest, Manifest)> {
        let offline = OfflineStep::read(&self.path)?;
        let document = &offline.document;
        let (mut config, folder) = (offline.child()?.clone(), document.folder().to_owned());
        config.name = Some(config.name());
        config.component = self
            .component
            .clone()
            .unwrap_or_else(|| folder.join(&config.component));
        if let Some(source) =
            Package::for_component(&config.component).and_then(|it| it.source_newer_than_build())
        {
            console.warning(&format!(
                "`{}` has changed since the last `weir build`",
                source.display()
            ));
        }
        let key = Key::new("child").join("component");
        let compiled = self
            .cache
            .sandbox(1)?
            .compile(&Folder::current_dir(), &config.component, &key)
            .await;
        let compiled = compiled.map_err(|problem| match self.component {
            Some(_) => UsageError::from(anyhow!(problem)),
            None => report(document, &problem),
        })?;
        let fields = offline.fields(Some(&compiled)).await?;
        let step = document.step_name();
        Ok((
            ChildUnderTest {
                compiled,
                config,
                folder,
                step,
                fields,
                source_key: offline.source_key(),
            },
            offline.manifest,
        ))
    }

    /// The manifest's folder, and whether it has a `[child]`.
    pub fn survey(&self) -> Result<(PathBuf, bool), UsageError> {
        let OfflineStep { document, manifest } = OfflineStep::read(&self.path)?;
        Ok((document.folder().to_owned(), manifest.child.is_some()))
    }

    /// Loads every child of the step.
    pub async fn load_step(&self) -> anyhow::Result<StepUnderTest> {
        let OfflineStep {
            document,
            mut manifest,
        } = OfflineStep::read_with(&self.path, Document::parse_offline_step::<Connectors>)?;
        let (name, folder) = (document.step_name(), Folder::unconfined(document.folder()));
        if let (Some(child), Some(component)) = (&mut manifest.child, &self.component) {
            (child.name, child.component) = (Some(child.name()), std::path::absolute(component)?);
        }
        let sandbox = self.cache.sandbox(manifest.children().count() as u32 + 1)?;
        let mut compiled = Vec::new();
        for (key, child) in manifest.children_mut() {
            let result = sandbox
                .compile(&folder, &child.component, &key.join("component"))
                .await;
            compiled.push(result.map_err(|it| report(&document, &it))?);
        }
        let mut declared = None;
        if let Some(first) = compiled.first() {
            declared = (first.declared_in(&manifest).await).map_err(|it| report(&document, &it))?;
        }
        let describe = |manifest: &Manifest, declared: Option<&[Field]>| {
            let context = BuildContext {
                will_read_source: false,
                declared,
                ..BuildContext::new(&name, &folder, manifest)
            };
            context.source_fields()
        };
        let tables = manifest
            .lookup
            .iter()
            .map(|it| describe(&it.table_manifest(&manifest), None));
        Ok(StepUnderTest {
            tables: tables.collect(),
            source: describe(&manifest, declared.as_deref()),
            document,
            manifest,
            compiled,
            declared,
        })
    }

    /// If the path names a `.wasm` file, loads it with the default settings and no manifest.
    pub async fn bare_component(&self) -> anyhow::Result<Option<ChildUnderTest>> {
        if !self
            .path
            .extension()
            .is_some_and(|it| it.eq_ignore_ascii_case("wasm"))
        {
            return Ok(None);
        }
        let compiled = self
            .cache
            .sandbox(1)?
            .compile(&Folder::current_dir(), &self.path, &Key::default())
            .await;
        let compiled = compiled.map_err(|problem| UsageError::from(anyhow!(problem)))?;
        let config = Child::new(self.path.clone());
        // `weir inspect` reports a declaration that fails.
        let declared = compiled.declared_fields(&config).await.ok().flatten();
        Ok(Some(ChildUnderTest {
            compiled,
            step: config.name(),
            config,
            folder: PathBuf::new(),
            fields: declared.unwrap_or_else(|| vec![Field::new("message", FieldType::String)]),
            source_key: Vec::new(),
        }))
    }
}

/// `path` is a manifest, or a folder that has a `step.toml` or only one manifest.
pub fn find_one_manifest(path: &Path) -> Result<PathBuf, UsageError> {
    match &find_manifests(path).map_err(|error| UsageError(unreadable_report(path, error)))?[..] {
        [only] => Ok(only.clone()),
        several => Ok(
            (several.iter().find(|it| it.ends_with("step.toml")).cloned())
                .ok_or_else(|| anyhow!("`{}` holds several manifests; name one", path.display()))?,
        ),
    }
}

/// The fields that the manifest at `path` gives its child, which need not be built.
pub async fn step_fields(path: &Path, cache: &CacheArgs) -> anyhow::Result<Vec<Field>> {
    let offline = OfflineStep::read(path)?;
    let OfflineStep { document, manifest } = &offline;
    let component = (manifest.child.as_ref()).map(|it| document.folder().join(&it.component));
    let mut compiled = None;
    if let Some(component) = component.filter(|it| manifest.fields.is_empty() && it.exists()) {
        let (sandbox, key) = (cache.sandbox(1)?, Key::new("child").join("component"));
        let result = sandbox
            .compile(&Folder::current_dir(), &component, &key)
            .await;
        compiled = Some(result.map_err(|problem| report(document, &problem))?);
    }
    Ok(offline.fields(compiled.as_ref()).await?)
}

impl OfflineStep {
    fn read(path: &Path) -> Result<Self, UsageError> {
        Self::read_with(path, Document::parse_offline::<Connectors>)
    }

    fn read_with(path: &Path, parse: Parse) -> Result<Self, UsageError> {
        let mut document = Document::read(&find_one_manifest(path)?)
            .map_err(|error| UsageError(unreadable_report(path, error)))?;
        let parsed = parse(&mut document, &|name| env::var(name).ok());
        let manifest = parsed.map_err(|problem| report(&document, &problem))?;
        let folder = Folder::unconfined(document.folder());
        (manifest.load_schemas(|path| folder.open_file(path)))
            .map_err(|it| report(&document, &it))?;
        Ok(Self { document, manifest })
    }

    fn child(&self) -> Result<&Child, UsageError> {
        self.manifest.child.as_ref().ok_or_else(|| {
            let problem =
                Key::new("child").problem("this command runs its `[child]`, and it has none");
            report(
                &self.document,
                &problem.fix("to try the step, use `weir test` or `weir run`"),
            )
        })
    }

    /// The fields of the state's key, as a child that does not read them gets them. Those that are
    /// not known offline are left out.
    fn source_key(&self) -> Vec<Field> {
        let Self { document, manifest } = self;
        let Some(state) = manifest.child.as_ref().and_then(|it| it.state.as_ref()) else {
            return Vec::new();
        };
        let (name, folder) = (document.step_name(), Folder::unconfined(document.folder()));
        let context = BuildContext {
            will_read_source: false,
            ..BuildContext::new(&name, &folder, manifest)
        };
        let planned = (context.source_fields())
            .and_then(|it| Ok((FieldDecoder::plan(manifest, &it, None, &[])?, it)));
        let Ok((mut decoder, source)) = planned else {
            return Vec::new();
        };
        let field = |name| decoder.column_for(name, None, &source, &Key::default());
        let found = state.key_fields().into_iter().flat_map(field);
        found.map(|(_, field)| field).collect()
    }

    /// The input fields of the step's own child, whose component is `compiled`.
    async fn fields(&self, compiled: Option<&CompiledComponent>) -> Result<Vec<Field>, UsageError> {
        let Self { document, manifest } = self;
        let declared = match compiled {
            Some(compiled) => compiled.declared_in(manifest).await,
            None => Ok(None),
        };
        let declared = declared.map_err(|problem| report(document, &problem))?;
        let (name, folder) = (document.step_name(), Folder::unconfined(document.folder()));
        let context = BuildContext {
            will_read_source: false,
            declared: declared.as_deref(),
            ..BuildContext::new(&name, &folder, manifest)
        };
        let looked_up = looked_up_fields(context).map_err(|problem| report(document, &problem))?;
        match (context.source_fields(), declared) {
            (Ok(source), declared) => {
                input_fields(manifest, &source, declared.as_deref(), &looked_up)
            }
            // A table's columns are not known offline, nor are those of a CSV file that is elsewhere.
            (Err(_), Some(mut declared)) => {
                declared.retain(|it| !manifest.is_looked_up(&it.name));
                Ok([declared, looked_up].concat())
            }
            (Err(problem), None) => Err(problem),
        }
        .map_err(|problem| report(document, &problem))
    }
}

/// The fields that the step's lookups add. Only a field without a `type` depends on its table.
fn looked_up_fields(step: BuildContext<'_>) -> Result<Vec<Field>, Problem> {
    let mut fields = Vec::new();
    for (index, lookup) in step.manifest.lookup.iter().enumerate() {
        let rules = lookup.fields.iter();
        let typed = rules.map(|(name, rule)| Some(Field::new(name, rule.kind?)));
        if let Some(typed) = typed.collect::<Option<Vec<_>>>() {
            fields.extend(typed);
            continue;
        }
        let manifest = &lookup.table_manifest(step.manifest);
        let table = BuildContext {
            manifest,
            declared: None,
            ..step
        };
        let found = (table.source_fields()).and_then(|it| input_fields(manifest, &it, None, &[]));
        fields.extend(found.map_err(|it| it.under(&Lookup::key(index)))?);
    }
    Ok(fields)
}

fn report(document: &Document, problem: &Problem) -> UsageError {
    UsageError(document.report(Severity::Error, problem))
}
