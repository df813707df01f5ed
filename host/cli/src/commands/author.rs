//! The author's commands: `new`, `build`, `test`, `bench`, `inspect` and `replay`.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::anyhow;
use clap::{Args, Subcommand, ValueEnum};
use weir_author::{Bench, CaseResult, Language, Package, ReplayRun, Template, TestCase};
use weir_manifest::{Count, Size};

use crate::{
    args::CacheArgs,
    exit::{Exit, UsageError},
    local::{ChildArgs, step_fields},
    output::{Console, print},
};

/// A test shows all of a case's output, even where the step's `log_rate` would drop some.
const TEST_LOG_RATE: Count = Count(10_000);

#[derive(Subcommand)]
pub enum Command {
    /// Create a child, with a manifest, sample input and a test
    New(NewArgs),
    /// Build a child's component
    Build {
        /// The child's folder
        #[arg(default_value = ".")]
        dir: PathBuf,
    },
    /// Run the test cases of a child or a step, without its source and sinks
    Test(TestArgs),
    /// Measure a child's speed and memory
    Bench(BenchArgs),
    /// Show a component's imports, the grants it needs, the fields it reads, and its outputs
    Inspect(ChildArgs),
    /// Run a batch that a step saved when it failed
    Replay(ReplayArgs),
}

#[derive(Args)]
pub struct NewArgs {
    /// The folder to write, which names the child
    #[arg(default_value = ".")]
    dir: PathBuf,
    #[arg(long, value_enum, default_value_t = Lang::Rust)]
    lang: Lang,
    #[arg(long, value_enum, default_value_t = TemplateName::Alerts)]
    template: TemplateName,
    /// Give the child this manifest's fields as its input
    #[arg(long, value_name = "FILE", conflicts_with = "template")]
    step: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Lang {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
    #[value(alias = "typescript")]
    Ts,
}

#[derive(Clone, Copy, ValueEnum)]
enum TemplateName {
    /// Filter and map rows
    Alerts,
    /// Count each key's rows by the minute
    Window,
}

#[derive(Args)]
pub struct TestArgs {
    #[command(flatten)]
    child: ChildArgs,
    /// A folder of cases, or one case [default: `tests` beside the manifest]
    #[arg(long, value_name = "PATH")]
    cases: Option<PathBuf>,
    /// Rewrite each case that fails to expect what the child does now
    #[arg(long)]
    accept: bool,
}

#[derive(Args)]
pub struct BenchArgs {
    #[command(flatten)]
    child: ChildArgs,
    /// The case whose rows are repeated [default: the first in `tests`]
    #[arg(long, value_name = "FILE")]
    case: Option<PathBuf>,
    /// Rows in a batch [default: the step's `batch.size`]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=10_000_000))]
    rows: Option<u32>,
    /// How long to measure
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = humantime::parse_duration)]
    duration: Duration,
    /// Write a profile for the Firefox Profiler
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "profile.json")]
    profile: Option<PathBuf>,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// A file from a step's `replay.dir`
    file: PathBuf,
    /// Run this build instead of the one that failed
    #[arg(long, value_name = "FILE")]
    component: Option<PathBuf>,
    /// Write the batch as a test case
    #[arg(long, value_name = "FILE")]
    save_case: Option<PathBuf>,
    #[command(flatten)]
    cache: CacheArgs,
}

impl Command {
    pub async fn run(self, console: &Console) -> anyhow::Result<Exit> {
        match self {
            Self::New(new) => new.run().await,
            Self::Build { dir } => {
                build(&Package::find(&dir).map_err(UsageError::from)?, console).await?;
                Ok(Exit::Clean)
            }
            Self::Test(test) => test.run(console).await,
            Self::Bench(bench) => bench.run(console).await,
            Self::Inspect(child) => {
                let (under_test, has_step) = match child.bare_component().await? {
                    Some(under_test) => (under_test, false),
                    None => (child.load(console).await?.0, true),
                };
                Ok(print(weir_author::inspect(&under_test, has_step).await?))
            }
            Self::Replay(replay) => replay.run(console).await,
        }
    }
}

pub async fn build(package: &Package, console: &Console) -> anyhow::Result<()> {
    let started = Instant::now();
    let component = package.build().await?;
    let size = Size(component.metadata()?.len() as usize);
    let name = component.strip_prefix(".").unwrap_or(&component).display();
    console.line(format!(
        "built `{name}` ({size}) in {:.1?}",
        started.elapsed()
    ));
    Ok(())
}

impl NewArgs {
    async fn run(self) -> anyhow::Result<Exit> {
        let language = match self.lang {
            Lang::Rust => Language::Rust,
            Lang::Python => Language::Python,
            Lang::Js => Language::JavaScript,
            Lang::Ts => Language::TypeScript,
        };
        let fields = match &self.step {
            Some(step) => Some(step_fields(step, &self.cache).await?),
            None => None,
        };
        let template = match (&fields, self.template) {
            (Some(fields), _) => Template::Passthrough(fields),
            (None, TemplateName::Alerts) => Template::Alerts,
            (None, TemplateName::Window) => Template::Window,
        };
        let files =
            weir_author::scaffold(&self.dir, language, template).map_err(UsageError::from)?;
        let files: String = files.iter().map(|file| format!("  {file}\n")).collect();
        let there = match self.dir == Path::new(".") {
            true => "here".to_owned(),
            false => format!("in `{}`", self.dir.display()),
        };
        Ok(print(format!(
            "wrote, {there}:\n{files}next, {there}: weir build && weir test && weir run\n"
        )))
    }
}

impl TestArgs {
    async fn run(self, console: &Console) -> anyhow::Result<Exit> {
        let (folder, has_child) = self.child.survey()?;
        let (mut child, mut step) = (None, None);
        if has_child {
            let loaded = child.insert(self.child.load(console).await?.0);
            loaded.config.log_rate = TEST_LOG_RATE;
        }
        let cases = self.cases.unwrap_or_else(|| folder.join("tests"));
        let (mut passed, mut accepted, mut differing, mut unusable) = (0, 0, 0, 0);
        for path in TestCase::paths(&cases).map_err(UsageError::from)? {
            let case = TestCase::read(&path);
            if step.is_none() && case.as_ref().is_ok_and(TestCase::is_for_step) {
                let loaded = step.insert(self.child.load_step().await?);
                (loaded.manifest.children_mut()).for_each(|it| it.1.log_rate = TEST_LOG_RATE);
            }
            let result = match (case, &step, &child) {
                (Ok(case), Some(step), _) if case.is_for_step() => {
                    case.run_step(step, self.accept).await
                }
                (Ok(case), _, Some(child)) => case.run(child, self.accept).await,
                (Ok(_), ..) => Err(anyhow!(
                    "the step has no `[child]` to take `input`; give it `messages`"
                )),
                (Err(error), ..) => Err(error),
            };
            let (count, word, detail) = match result {
                Ok(CaseResult::Passed) => (&mut passed, "ok", String::new()),
                Ok(CaseResult::Accepted(diff)) => (&mut accepted, "accepted", diff),
                Ok(CaseResult::Failed(diff)) => (&mut differing, "FAILED", diff),
                Err(error) => (&mut unusable, "FAILED", format!("{error:#}")),
            };
            *count += 1;
            let detail: String = detail.lines().map(|line| format!("    {line}\n")).collect();
            print(format!(
                "{word} {}\n{detail}",
                path.strip_prefix(".").unwrap_or(&path).display()
            ));
        }
        let failed = differing + unusable;
        print(match (self.accept, differing) {
            (true, _) => format!("{passed} passed, {accepted} accepted, {failed} failed\n"),
            (false, 0) => format!("{passed} passed, {failed} failed\n"),
            (false, _) => format!(
                "{passed} passed, {failed} failed; if what was found is right, run `weir test --accept`\n"
            ),
        });
        Ok(if failed == 0 {
            Exit::Clean
        } else {
            Exit::Failed
        })
    }
}

impl BenchArgs {
    async fn run(self, console: &Console) -> anyhow::Result<Exit> {
        let (under_test, manifest) = self.child.load(console).await?;
        let cases = self.case.unwrap_or_else(|| under_test.folder.join("tests"));
        let case = TestCase::paths(&cases).and_then(|paths| TestCase::read(&paths[0]));
        let size = manifest
            .batch
            .size()
            .nonzero()
            .unwrap_or(weir_manifest::Batch::default().size().0);
        let bench = Bench {
            rows: self.rows.map_or(size, |rows| rows as usize),
            duration: self.duration,
            profile: self.profile,
        };
        Ok(print(
            bench
                .run(&under_test, &case.map_err(UsageError::from)?)
                .await?,
        ))
    }
}

impl ReplayArgs {
    async fn run(self, console: &Console) -> anyhow::Result<Exit> {
        let sandbox = self.cache.sandbox(1)?;
        let run = ReplayRun::execute(&self.file, self.component, &sandbox)
            .await
            .map_err(UsageError::from)?;
        (run.warnings.iter()).for_each(|warning| console.warning(warning));
        print(run.report());
        let Some(case) = self.save_case else {
            return Ok(if run.fails() {
                Exit::Failed
            } else {
                Exit::Clean
            });
        };
        run.save_case(&case).map_err(UsageError::from)?;
        let next = match run.fails() {
            true => "; it fails until the child is fixed and `weir test --accept` is run",
            false => "",
        };
        Ok(print(format!("wrote `{}`{next}\n", case.display())))
    }
}
