//! Why a store cannot be used, and what to do about it.

use std::{
    io::{self, ErrorKind},
    path::Path,
};

#[derive(Debug)]
pub(super) enum Error {
    Io(io::Error),
    Damaged(String),
    DamagedCache(String),
    /// It has this version.
    Newer(u64),
    Locked,
}

impl Error {
    pub fn damaged(cause: impl Into<String>) -> Self {
        Self::Damaged(cause.into())
    }

    pub fn explain(&self, store: &Path) -> String {
        let problem = match self {
            Self::Io(error) if is_full(error) => format!(
                "cannot be written: {error}; free some space and start the step again, which \
                 goes on from its last commit"
            ),
            Self::Io(error) => {
                format!("cannot be used: {error}; check the folder's permissions and its disk")
            }
            Self::Damaged(cause) => format!(
                "is damaged: {cause}; restore the folder from a backup, or discard the state with \
                 `weir state reset`"
            ),
            Self::DamagedCache(cause) => format!(
                "is damaged: {cause}; it is only a copy of the changelog, so remove the folder"
            ),
            Self::Newer(version) => format!(
                "is of version {version}, from a newer Weir; run that Weir, or discard the state \
                 with `weir state reset`"
            ),
            Self::Locked => "is in use, because this step is running; stop it, or give each \
                             Weir its own `--state`"
                .to_owned(),
        };
        format!("the state store `{}` {problem}", store.display())
    }
}

fn is_full(error: &io::Error) -> bool {
    use ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            ErrorKind::NotFound => Self::damaged("one of its files is missing"),
            ErrorKind::UnexpectedEof | ErrorKind::InvalidData | ErrorKind::InvalidInput => {
                Self::damaged("one of its files is cut short or malformed")
            }
            _ => Self::Io(error),
        }
    }
}

impl From<lsm_tree::Error> for Error {
    fn from(error: lsm_tree::Error) -> Self {
        match error {
            lsm_tree::Error::Io(error) => error.into(),
            lsm_tree::Error::ChecksumMismatch { .. } => {
                Self::damaged("one of its files has a wrong checksum")
            }
            _ => Self::damaged("one of its files is missing or malformed"),
        }
    }
}
