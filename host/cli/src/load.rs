//! From the paths on the command line to planned steps.

use std::{
    env, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;
use tokio::sync::Mutex;
use tracing::{Instrument, Span};
use weir_connectors::Context;
use weir_manifest::{self as manifest, Document, Key, Manifest, Problem, Severity, Target};
use weir_pipeline::{Child, Layout, Parts, Sink, Source, Step, records::Field};
use weir_sandbox::{Sandbox, replay::Shelf};

use crate::{
    Steps,
    cast::{Cast, Part},
    console::Console,
};

/// TOML files that stand beside a child's manifest and are not steps.
const OTHER_TOML: [&str; 6] = [
    "Cargo.toml",
    "clippy.toml",
    "pyproject.toml",
    "ruff.toml",
    "rust-toolchain.toml",
    "rustfmt.toml",
];

pub struct Planned {
    pub name: String,
    pub span: Span,
    pub step: Step,
    pub casts: Vec<Cast>,
}

/// Reports every step's problem, and gives `None` if there was any.
pub async fn plan_all(
    steps: &Steps,
    is_redrive: bool,
    console: &Console,
) -> anyhow::Result<Option<Vec<Planned>>> {
    let (manifests, mut all_well) = read_all(&steps.paths, console);
    let instances = manifests.iter().map(|(_, manifest)| {
        manifest.batch.concurrency() as u32 * manifest.children().count() as u32
    });
    // One more, for a new build to start in beside the old one.
    let sandbox = steps.cache.sandbox(instances.sum::<u32>() + 1)?;

    let mut planned = Vec::new();
    for (document, manifest) in manifests {
        let name = document.step_name();
        let span = tracing::info_span!("step", step = %name);
        let parts = Wiring {
            context: Context {
                step: &name,
                folder: document.folder(),
                manifest: &manifest,
                is_unread: is_redrive,
            },
            sandbox: &sandbox,
            shelf: (manifest.replay.as_ref()).map(|it| Arc::new(Shelf::new(it, document.folder()))),
            casts: Mutex::default(),
        };
        let report = |severity, problem: &Problem| {
            console.report(severity, &document.report(severity, problem));
        };
        let planning = async {
            match is_redrive {
                true => Step::plan_redrive(manifest.clone(), &name, &parts).await,
                false => Step::plan(manifest.clone(), &name, &parts).await,
            }
        };
        match planning.instrument(span.clone()).await {
            Ok(step) => {
                let casts = parts.casts.into_inner();
                let of_children = casts.iter().flat_map(|it| &it.warning);
                (of_children.chain(&step.warnings)).for_each(|it| report(Severity::Warning, it));
                planned.push(Planned {
                    name,
                    span,
                    step,
                    casts,
                });
            }
            Err(problem) => {
                report(Severity::Error, &problem);
                all_well = false;
            }
        }
    }
    Ok(all_well.then_some(planned))
}

/// The manifests that could be read, and whether that was all of them.
fn read_all(paths: &[PathBuf], console: &Console) -> (Vec<(Document, Manifest)>, bool) {
    let mut manifests = Vec::new();
    let mut all_well = true;
    let mut fail = |report: String| {
        console.report(Severity::Error, &report);
        all_well = false;
    };
    let unreadable =
        |path: &Path, error| format!("error: cannot read `{}`: {error}", path.display());
    for path in paths {
        let files = manifests_at(path).map_err(|error| fail(unreadable(path, error)));
        for file in files.unwrap_or_default() {
            let read = Document::read(&file).map_err(|error| fail(unreadable(&file, error)));
            let Ok(mut document) = read else { continue };
            let parsed = document.parse(&|name| env::var(name).ok());
            match parsed.and_then(|it| check_neighbours(&document, it, &manifests)) {
                Ok(manifest) => manifests.push((document, manifest)),
                Err(problem) => fail(document.report(Severity::Error, &problem)),
            }
        }
    }
    (manifests, all_well)
}

pub fn manifests_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in path.read_dir()? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        let is_toml = name.to_lowercase().ends_with(".toml");
        if is_toml && !name.starts_with('.') && !OTHER_TOML.contains(&name.as_str()) {
            files.push(entry.path());
        }
    }
    files.sort();
    match files.is_empty() {
        true => Err(io::Error::other("it holds no step manifest (`*.toml`)")),
        false => Ok(files),
    }
}

fn check_neighbours(
    document: &Document,
    manifest: Manifest,
    earlier: &[(Document, Manifest)],
) -> Result<Manifest, Problem> {
    let reads_stdin = |manifest: &Manifest| matches!(&manifest.source, manifest::Source::File(file) if file.path == Path::new("-"));
    for (other, its_manifest) in earlier {
        let path = other.path().display();
        if other.step_name() == document.step_name() {
            let problem = Key::new("name").problem(format!("`{path}` has the same name"));
            return Err(problem.fix("give each step its own `name`"));
        }
        if reads_stdin(&manifest) && reads_stdin(its_manifest) {
            let key = Key::new("source").join("path");
            let problem = key.problem(format!("`{path}` reads standard input too"));
            return Err(problem.fix("run them one by one"));
        }
    }
    Ok(manifest)
}

struct Wiring<'a> {
    context: Context<'a>,
    sandbox: &'a Arc<Sandbox>,
    shelf: Option<Arc<Shelf>>,
    casts: Mutex<Vec<Cast>>,
}

#[async_trait]
impl Parts for Wiring<'_> {
    fn source(&self) -> Result<Box<dyn Source>, Problem> {
        self.context.source()
    }

    fn dead_letters(&self, target: &Target, key: &Key) -> Result<Box<dyn Source>, Problem> {
        self.context.dead_letters(target, key)
    }

    async fn child(
        &self,
        config: &manifest::Child,
        key: &Key,
        input: &[Field],
    ) -> Result<Arc<dyn Child>, Problem> {
        let part = Part {
            sandbox: self.sandbox.clone(),
            config: config.clone(),
            key: key.clone(),
            folder: self.context.folder.to_owned(),
            step: self.context.step.to_owned(),
            input: input.to_vec(),
            shelf: self.shelf.clone(),
        };
        let cast = part.cast().await?;
        let child = cast.child.clone();
        self.casts.lock().await.push(cast);
        Ok(child)
    }

    fn sink(&self, target: &Target, key: &Key, layout: &Layout) -> Result<Box<dyn Sink>, Problem> {
        self.context.sink(target, key, layout)
    }
}
