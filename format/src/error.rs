//! What can be wrong with a dataset. Each message names the cause and the fix.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

/// A problem with a dataset or one of its files. It travels inside an [`io::Error`] of the matching kind.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum DatasetError {
    #[error("{} is not a dataset: {cause}; name the directory that -o named", .root.display())]
    NotADataset { root: PathBuf, cause: io::Error },
    #[error("cannot write the trace to {}: {cause}; choose another output directory", .root.display())]
    NotWritable { root: PathBuf, cause: io::Error },
    #[error("{} is damaged, or another program has rewritten it ({cause}); copy it again, or move it away", .path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error(
        "{} has format version {version}, and this release reads up to {supported}; upgrade gprofcollect",
        .path.display()
    )]
    NewerFormat { path: PathBuf, version: u32, supported: u32 },
    #[error("{} was replaced or removed while it was being read; run this again", .0.display())]
    Changed(PathBuf),
    #[error(
        "{} and {} have some of the same rows, since two copies of a run were compacted apart; keep one copy's files",
        .0.display(), .1.display()
    )]
    Overlap(PathBuf, PathBuf),
    #[error("cannot make a temporary copy of {}: {cause}; set TMPDIR to a directory with room", .path.display())]
    NoTemporaryRoom { path: PathBuf, cause: io::Error },
}

impl From<DatasetError> for io::Error {
    fn from(error: DatasetError) -> Self {
        let kind = match &error {
            DatasetError::NotADataset { cause, .. } | DatasetError::NotWritable { cause, .. } => cause.kind(),
            DatasetError::Damaged { .. } | DatasetError::Overlap(..) => ErrorKind::InvalidData,
            DatasetError::Changed(_) | DatasetError::NoTemporaryRoom { .. } => ErrorKind::Other,
            DatasetError::NewerFormat { .. } => ErrorKind::Unsupported,
        };
        Self::new(kind, error)
    }
}
