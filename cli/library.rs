//! The preload library, which the executable carries and unpacks.

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{env, io};

use gprofcollect_format::files;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::geteuid;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgprofcollect.so"));

/// Returns the library's path: in the user's cache, else in `dataset`, else in the temporary directory.
pub fn unpack(dataset: Option<&Path>) -> Result<PathBuf, String> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")));
    let temporary = absolute("TMPDIR").into_iter().chain(["/tmp".into()]);
    let places = (cache.map(|cache| cache.join("gprofcollect")).into_iter())
        .chain(dataset.map(|dataset| dataset.join(format!(".library-{}", geteuid()))))
        .chain(temporary.map(|directory| directory.join(format!("gprofcollect-{}", geteuid()))));

    let mut failures = Vec::new();
    for place in places {
        match unpack_in(&place) {
            Ok(library) => return Ok(library),
            Err(error) => failures.push(format!("{}: {error}", place.display())),
        }
    }
    Err(format!(
        "cannot unpack the preload library ({}); set XDG_CACHE_HOME to a directory of yours",
        failures.join("; ")
    ))
}

fn unpack_in(place: &Path) -> io::Result<PathBuf> {
    // The loader splits its list at spaces and colons and expands `$`. ROCr also reads quotes and backslashes.
    if place
        .as_os_str()
        .as_encoded_bytes()
        .iter()
        .any(|byte| b" :$\"\\".contains(byte) || byte.is_ascii_control())
    {
        return Err(io::Error::other("LD_PRELOAD cannot name this path"));
    }
    DirBuilder::new().recursive(true).mode(0o755).create(place)?;
    let metadata = fs::symlink_metadata(place)?;
    if metadata.uid() != geteuid().as_raw() || (metadata.is_dir() && metadata.mode() & 0o022 != 0) {
        return Err(io::Error::other("another user could replace the library"));
    }
    if statvfs(place)?.flags().contains(FsFlags::ST_NOEXEC) {
        return Err(io::Error::other("mounted noexec"));
    }
    // Under its hash, so that a running job keeps its own version through an upgrade.
    let directory = place.join(format!("{:016x}", twox_hash::XxHash3_64::oneshot(LIBRARY)));
    let library = directory.join("libgprofcollect.so");
    if !fs::read(&library).is_ok_and(|bytes| bytes == LIBRARY) {
        DirBuilder::new().recursive(true).mode(0o755).create(&directory)?;
        files::replace(library.clone(), LIBRARY)?;
        fs::set_permissions(&library, Permissions::from_mode(0o555))?;
    }
    Ok(library)
}
