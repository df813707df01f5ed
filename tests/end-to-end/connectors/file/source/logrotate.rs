//! An access log that the real `logrotate` rotates, while the step is killed again and again.

use std::{fs::File, io::Write};

use serde_json::json;
use weir_tests::{Project, Signal};

use super::{GAP, sh};
use crate::{connectors::file::rolled::dataset, project};

/// The plain file shows how far the step has come, and the Parquet files are checked at the end.
const SINKS: &str = r#"
[[downstream]]
type = "file"
path = "out"
body = "message"

[[downstream]]
type = "file"
path = "archive/dt={at:%Y-%m-%d}/"
format = "parquet"
roll = { size = "32KiB" }
select.line = "message"
select.at = "to_timestamp(regexp_extract(message, '\\[(\\S+)'), '%d/%b/%Y:%H:%M:%S')"
"#;

/// The lines that the plain file has, in order.
fn delivered(step: &Project) -> Vec<String> {
    step.read("out").lines().map(str::to_owned).collect()
}

/// Writes as nginx does: it appends to the file that it has open, until it is told to reopen.
struct Server<'a> {
    step: &'a Project,
    file: File,
    lines: Vec<String>,
}

impl<'a> Server<'a> {
    fn open(step: &Project) -> File {
        let path = step.path("logs/access.log");
        File::options().append(true).open(path).unwrap()
    }

    fn start(step: &'a Project) -> Self {
        step.write("logs/access.log", "");
        let (file, lines) = (Self::open(step), Vec::new());
        Self { step, file, lines }
    }

    fn serve(&mut self, requests: usize) {
        for id in self.lines.len()..self.lines.len() + requests {
            let (day, hour, minute) = (1 + id / 1440, id / 60 % 24, id % 60);
            let line = format!(
                "192.0.2.{} - - [{day:02}/Jan/2025:{hour:02}:{minute:02}:00 +0000] \
                 \"GET /item/{id} HTTP/1.1\" 200 {} \"-\" \"curl/8.5.0\"",
                id % 250,
                id % 977
            );
            // In two writes, so that the step also meets half a line.
            write!(self.file, "{}", &line[..30]).unwrap();
            writeln!(self.file, "{}", &line[30..]).unwrap();
            self.lines.push(line);
        }
    }

    /// `late` requests are logged before the server reopens its file.
    fn rotate(&mut self, late: usize) {
        sh(
            self.step,
            "/usr/sbin/logrotate --force --state rotated logrotate.conf",
        );
        self.serve(late);
        self.file = Self::open(self.step);
    }
}

fn arrives_whole(path: &str, directives: &str) {
    let step = project(&format!(
        "delivery = 'exactly-once'\n[source]\ntype = 'file'\npath = 'logs/{path}'\npoll = '10ms'\n\
         [batch]\nsize = 100\nrate = 5000\nduration = '10ms'{SINKS}"
    ));
    let step = step.variable("WEIR_STATE_DIR", "state");
    let mut server = Server::start(&step);
    let (log, rules) = (step.path("logs/access.log"), directives.replace(' ', "\n"));
    step.write(
        "logrotate.conf",
        format!("{} {{\nrotate 20\n{rules}\n}}\n", log.display()),
    );
    sh(&step, "chmod go-w logs logrotate.conf");
    // Without `delaycompress`, logrotate itself loses what goes to the renamed file.
    let loses_late_lines = directives == "create compress";
    let late = if loses_late_lines { 0 } else { 20 };
    for rotations_while_down in [1, 3, 0, 2] {
        let mut weir = step.start();
        server.serve(300);
        let some = server.lines.len() - 250;
        weir.until("it reads on", |_| delivered(&step).len() >= some);
        // The first commit must have been made, or the next start would be a first one.
        weir.until("it has committed", |_| {
            step.read(crate::checkpoints::CHECKPOINT)
                .contains("\"read\"")
        });
        server.serve(200);
        server.rotate(late);
        server.serve(200);
        weir.end_with(Signal::KILL).never_says(GAP);
        for _ in 0..rotations_while_down {
            server.serve(150);
            server.rotate(late);
        }
    }
    server.serve(10);
    let mut weir = step.start();
    weir.until("all arrive", |_| {
        delivered(&step).len() >= server.lines.len()
    });
    weir.end_with(Signal::TERM).exits(0).never_says(GAP);
    let day = |id: usize| format!("2025-01-{:02}", 1 + id / 1440);
    let mut dated = Vec::from_iter(
        server
            .lines
            .iter()
            .enumerate()
            .map(|(id, line)| (line, day(id))),
    );
    dated.sort();
    assert!(dataset(&step, "archive", &["line", "dt"]) == json!(dated));
    let (mut found, mut written) = (delivered(&step), server.lines);
    found.sort();
    written.sort();
    assert_eq!(found.len(), written.len());
    assert!(found == written);
}

#[test]
fn create_with_delayed_compression() {
    arrives_whole("access.log", "create compress delaycompress");
}

#[test]
fn create_with_compression_under_a_glob_that_matches_the_archives() {
    arrives_whole("access.log*", "create compress");
}

#[test]
fn copytruncate_with_compression() {
    arrives_whole("*.log", "copytruncate compress");
}

#[test]
fn copytruncate_with_delayed_compression_in_a_folder() {
    arrives_whole("", "copytruncate compress delaycompress");
}
