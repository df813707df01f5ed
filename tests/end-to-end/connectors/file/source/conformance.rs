use weir_tests::{
    Project,
    systems::{Files, IN, System},
};

use crate::connectors::conformance::connector;

/// A glob that is followed, with a checkpoint.
struct Followed(Files, Project);

impl System for Followed {
    fn source(&self) -> String {
        self.sink(&format!("{IN}*")) + "\nskip_blank = false\npoll = '10ms'"
    }

    fn sink(&self, destination: &str) -> String {
        self.0.sink(destination)
    }

    fn put(&self, destination: &str, messages: &[Vec<u8>]) {
        self.0.put(destination, messages);
    }

    fn received(&self, destination: &str) -> Vec<Vec<u8>> {
        self.0.received(destination)
    }

    fn variables(&self) -> Vec<(String, String)> {
        vec![(
            "WEIR_STATE_DIR".into(),
            self.1.path("state").display().to_string(),
        )]
    }

    fn allows_byte(&self, byte: u8) -> bool {
        self.0.allows_byte(byte)
    }
}

connector!([Followed(Files::default(), crate::empty_folder())]);
