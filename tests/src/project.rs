//! A scratch folder with a manifest in it, and `weir` run there as a user would.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::{
    fs::{Mode, OFlags},
    process::{Pid, Signal, kill_process},
    pty::{self, OpenptFlags},
};
use tempfile::{NamedTempFile, TempDir};

use crate::{eventually, repository};

const CHILDREN: [&str; 5] = [
    "guests/examples/alerts/alerts.wasm",
    "guests/examples/totals/totals.wasm",
    "guests/examples/workload/workload.wasm",
    "tests/children/probe/probe.wasm",
    "tests/children/typed/typed.wasm",
];

pub struct Project {
    weir: PathBuf,
    folder: TempDir,
    variables: Vec<(String, String)>,
}

impl Project {
    /// `manifest` becomes `step.toml`, with every child beside it.
    pub fn new(weir: &str, manifest: &str) -> Self {
        let project = Self {
            weir: weir.into(),
            folder: tempfile::tempdir().unwrap(),
            variables: Vec::new(),
        };
        for child in CHILDREN.map(|child| repository().join(child)) {
            assert!(child.exists(), "run `make children` first");
            let link = project.folder.path().join(child.file_name().unwrap());
            std::os::unix::fs::symlink(&child, link).unwrap();
        }
        project.with("step.toml", manifest)
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.write(name, content);
        self
    }

    pub fn variable(mut self, name: &str, value: impl ToString) -> Self {
        self.variables.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        text(&self.path(name))
    }

    pub fn run(&self) -> Finished {
        self.start().finish()
    }

    pub fn start(&self) -> Running {
        self.weir(&["run", "step.toml"])
    }

    pub fn weir(&self, arguments: &[&str]) -> Running {
        self.spawn(arguments, None)
    }

    /// Also gives the other end of the terminal that is its standard error.
    pub fn start_on_terminal(&self) -> (Running, File) {
        let screen = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
        pty::grantpt(&screen)
            .and_then(|()| pty::unlockpt(&screen))
            .unwrap();
        let name = pty::ptsname(&screen, Vec::new()).unwrap();
        let terminal = rustix::fs::open(name, OFlags::WRONLY | OFlags::NOCTTY, Mode::empty());
        let running = self.spawn(&["run", "step.toml"], Some(terminal.unwrap().into()));
        (running, screen.into())
    }

    fn spawn(&self, arguments: &[&str], terminal: Option<File>) -> Running {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let process = Command::new(&self.weir)
            .args(arguments)
            .current_dir(self.folder.path())
            .env("WEIR_CACHE_DIR", self.weir.with_file_name("test-cache"))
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

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub struct Running {
    pub process: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Running {
    pub fn feed(&mut self, input: &str) {
        let stdin = self.process.stdin.as_mut().unwrap();
        std::io::Write::write_all(stdin, input.as_bytes()).unwrap();
    }

    pub fn stdout(&self) -> String {
        text(self.stdout.path())
    }

    pub fn log(&self) -> String {
        text(self.stderr.path())
    }

    /// Fails at once if the process ends first.
    #[track_caller]
    pub fn until(&mut self, what: &str, mut holds: impl FnMut(&Self) -> bool) {
        eventually(what, || {
            let ended = self.process.try_wait().unwrap().is_some();
            let held = holds(self);
            assert!(held || !ended, "weir ended before {what}:\n{}", self.log());
            held
        });
    }

    #[track_caller]
    pub fn until_logged(&mut self, text: &str) {
        self.until(&format!("it logs `{text}`"), |it| it.log().contains(text));
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    #[track_caller]
    pub fn end_with(self, signal: Signal) -> Finished {
        self.signal(signal);
        self.wait()
    }

    /// Closes standard input first.
    #[track_caller]
    pub fn finish(mut self) -> Finished {
        self.process.stdin = None;
        self.wait()
    }

    #[track_caller]
    pub fn wait(mut self) -> Finished {
        eventually("weir ends", || self.process.try_wait().unwrap().is_some());
        Finished {
            status: self.process.wait().unwrap(),
            stdout: self.stdout(),
            log: self.log(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("weir's log:\n{}", self.log());
        }
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub log: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{}", self.log);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.log.contains(text), "no `{text}` in:\n{}", self.log);
        self
    }

    #[track_caller]
    pub fn never_says(self, text: &str) -> Self {
        assert!(!self.log.contains(text), "`{text}` in:\n{}", self.log);
        self
    }

    #[track_caller]
    pub fn prints(self, text: &str) -> Self {
        assert_eq!(self.stdout, text, "{}", self.log);
        self
    }
}
