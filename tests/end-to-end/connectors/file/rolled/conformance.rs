use weir_tests::{
    Project,
    systems::{Files, OUT, System},
};

use super::finished;
use crate::connectors::conformance::connector;

/// As [`Files`], but the output is rolled.
struct RolledFiles(Files, Project);

impl System for RolledFiles {
    fn source(&self) -> String {
        self.0.source()
    }

    fn sink(&self, destination: &str) -> String {
        match destination {
            OUT => format!(
                "type = 'file'\npath = '{}/'\nroll.age = '50ms'",
                self.1.path(OUT).display()
            ),
            _ => self.0.sink(destination),
        }
    }

    fn put(&self, destination: &str, messages: &[Vec<u8>]) {
        self.0.put(destination, messages);
    }

    fn received(&self, destination: &str) -> Vec<Vec<u8>> {
        if destination != OUT {
            return self.0.received(destination);
        }
        let bytes = Vec::from_iter(finished(&self.1.path(OUT)).into_values().flatten());
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        lines
            .map(|it| it.strip_suffix(b"\n").unwrap().to_vec())
            .collect()
    }

    fn resumes(&self) -> bool {
        self.0.resumes()
    }

    fn allows_byte(&self, byte: u8) -> bool {
        self.0.allows_byte(byte)
    }
}

connector!([RolledFiles(Files::default(), crate::empty_folder())]);
