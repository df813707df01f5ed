//! The languages that a child can be written in, and the files that belong to each.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Rust,
    Python,
    JavaScript,
    TypeScript,
}

impl Language {
    pub(super) const ALL: [Self; 4] =
        [Self::Rust, Self::Python, Self::JavaScript, Self::TypeScript];

    /// The languages that a package file identifies. TypeScript is found and built as JavaScript.
    const DETECTABLE: [Self; 3] = [Self::Rust, Self::Python, Self::JavaScript];

    pub(super) fn sdk(self) -> &'static str {
        match self {
            Self::Rust => "guests/rust",
            Self::Python => "guests/python",
            Self::JavaScript | Self::TypeScript => "guests/js",
        }
    }

    /// The name of its folders among the templates.
    pub(super) fn template(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::JavaScript => "js",
            Self::TypeScript => "ts",
        }
    }

    pub(super) fn package_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "pyproject.toml",
            Self::JavaScript | Self::TypeScript => "package.json",
        }
    }

    /// The languages whose package file is in `folder`.
    pub(super) fn found_in(folder: &Path) -> Vec<Self> {
        let has_package_file = |language: &Self| folder.join(language.package_file()).is_file();
        Self::DETECTABLE
            .into_iter()
            .filter(has_package_file)
            .collect()
    }
}
