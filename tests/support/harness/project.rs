//! A temporary folder with a manifest, in which `weir` runs as it would for a user.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use rustix::{
    fs::{Mode, OFlags},
    pty::{self, OpenptFlags},
};
use tempfile::{NamedTempFile, TempDir};
use walkdir::{DirEntry, WalkDir};

use super::process::{Finished, Running, read_lossy};

const CHILDREN: [&str; 12] = [
    "guests/examples/alerts/alerts.wasm",
    "guests/examples/totals/totals.wasm",
    "guests/examples/visits/visits.wasm",
    "guests/examples/workload/workload.wasm",
    "tests/children/copier/copier.wasm",
    "tests/children/declarer/declarer.wasm",
    "tests/children/json/json.wasm",
    "tests/children/probe/probe.wasm",
    "tests/children/tally/tally.wasm",
    "tests/children/tuned/tuned.wasm",
    "tests/children/typed/typed.wasm",
    "tests/children/whole/whole.wasm",
];

const BUILD_OUTPUT: [&str; 4] = [".wasm", ".weir", "__pycache__", "node_modules"];

pub fn repository() -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR"));
    tests.parent().unwrap().to_owned()
}

/// The files below `folder`, without build output. The paths are relative to it, and sorted.
pub fn source_files(folder: &Path) -> Vec<PathBuf> {
    let is_source = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !BUILD_OUTPUT.iter().any(|end| name.ends_with(end))
    };
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    let paths = entries
        .filter_entry(is_source)
        .map(|it| it.unwrap().into_path());
    let files = paths.filter(|it| it.is_file());
    files
        .map(|it| it.strip_prefix(folder).unwrap().to_owned())
        .collect()
}

pub struct Project {
    pub(super) weir: PathBuf,
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    /// `manifest` becomes `step.toml`, with every child beside it.
    pub fn new(weir: &str, manifest: &str) -> Self {
        let project = Self::empty(weir);
        for child in CHILDREN.map(|child| repository().join(child)) {
            assert!(child.exists(), "run `make children` first");
            let link = project.folder.path().join(child.file_name().unwrap());
            std::os::unix::fs::symlink(&child, link).unwrap();
        }
        project.with("step.toml", manifest)
    }

    pub fn empty(weir: &str) -> Self {
        Self {
            weir: weir.into(),
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        }
    }

    /// Copies in a folder of the repository, without its build output.
    pub fn with_copy_of(self, folder: &str) -> Self {
        let folder = repository().join(folder);
        for name in source_files(&folder) {
            self.write(
                name.to_str().unwrap(),
                fs::read(folder.join(&name)).unwrap(),
            );
        }
        self
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn variable(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn variables(mut self, more: Vec<(String, String)>) -> Self {
        self.variables.extend(more);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    #[track_caller]
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "no `{old}` in:\n{text}");
        self.write(name, text.replace(old, new));
    }

    pub fn copy(&self, from: &str, to: &str) {
        self.write(to, fs::read(self.path(from)).unwrap());
    }

    pub fn read(&self, name: &str) -> String {
        read_lossy(&self.path(name))
    }

    pub fn run(&self) -> Finished {
        self.start().finish()
    }

    pub fn start(&self) -> Running {
        self.weir(&["run", "step.toml"])
    }

    pub fn weir(&self, arguments: &[&str]) -> Running {
        self.program(&self.weir, arguments)
    }

    pub fn program(&self, program: &Path, arguments: &[&str]) -> Running {
        self.spawn(program, arguments, None)
    }

    /// Runs `weir` with these space-separated arguments, and waits for it to exit.
    pub fn command(&self, words: &str) -> Finished {
        self.weir(&words.split(' ').collect::<Vec<_>>()).finish()
    }

    /// Runs a script with `bash -e`, and with `weir` on the `PATH`.
    pub fn shell(&self, script: &str) -> Running {
        self.program(Path::new("bash"), &["-ec", script])
    }

    /// Starts the step with a pseudo-terminal as its standard error, and also returns the master
    /// end.
    pub fn start_on_terminal(&self) -> (Running, File) {
        let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        pty::grantpt(&master)
            .and_then(|()| pty::unlockpt(&master))
            .unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let terminal = rustix::fs::open(name, OFlags::WRONLY | OFlags::NOCTTY, Mode::empty());
        let running = self.spawn(
            &self.weir,
            &["run", "step.toml"],
            Some(terminal.unwrap().into()),
        );
        (running, master.into())
    }

    fn spawn(&self, program: &Path, arguments: &[&str], terminal: Option<File>) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let built = self.weir.parent().unwrap();
        let path = format!("{}:{}", built.display(), env::var("PATH").unwrap());
        let process = Command::new(program)
            .args(arguments)
            .current_dir(self.folder.path())
            .env("PATH", path)
            .env("WEIR_CACHE_DIR", built.join("test-cache"))
            // Shared, so that only the first build of a language installs or compiles its tools.
            .env("WEIR_TOOLS_DIR", built.join("test-tools"))
            .env("CARGO_TARGET_DIR", built.join("test-children"))
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs(self.variables.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(File::create(&stdout).unwrap())
            .stderr(terminal.unwrap_or_else(|| File::create(&stderr).unwrap()))
            .spawn()
            .unwrap();
        Running {
            process,
            stdout,
            stderr,
        }
    }
}
