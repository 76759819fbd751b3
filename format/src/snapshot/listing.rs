//! The names in a table's folder at one time.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use crate::dataset::Dataset;
use crate::file_name::{FileName, HiddenFile, version_of};
use crate::files;
use crate::pool::descriptors;
use crate::schema::Table;
use crate::version::check_version;

/// A file of one segment.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct SegmentFile {
    pub number: u64,
    pub name: String,
    /// If `--max-size` has hidden it, the commit that counts its rows as lost.
    pub lost_in: Option<u64>,
}

pub struct Listing {
    pub folder: PathBuf,
    /// By process, in order.
    pub segments: BTreeMap<i64, Vec<SegmentFile>>,
    /// The other Parquet files that are not hidden, in order.
    pub others: Vec<String>,
}

impl Listing {
    /// A dataset from before the table has no folder. A file of a newer format is an error, since its columns may mean
    /// something else.
    pub fn read(dataset: &Dataset, table: &Table) -> io::Result<Self> {
        let folder = dataset.root().join(table.name);
        let names = match descriptors::names_in(&folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names.map_err(files::at(&folder))?,
        };
        let mut listing = Self { folder, segments: BTreeMap::new(), others: Vec::new() };
        for name in names.into_iter().filter_map(|name| name.into_string().ok()) {
            let hidden = HiddenFile::parse(&name);
            let lost_in = hidden.as_ref().map(|hidden| hidden.commit);
            let plain_name = hidden.map_or(&*name, |hidden| hidden.name);
            if plain_name.starts_with('.') || !plain_name.ends_with(".parquet") {
                continue;
            }
            check_version(&listing.folder.join(&name), version_of(plain_name))?;
            match FileName::parse(plain_name) {
                Some(FileName::Segment { process_id, number }) => {
                    listing.segments.entry(process_id).or_default().push(SegmentFile {
                        number,
                        name,
                        lost_in,
                    });
                }
                _ if lost_in.is_none() => listing.others.push(name),
                _ => {}
            }
        }
        for files in listing.segments.values_mut() {
            files.sort();
        }
        listing.others.sort();
        Ok(listing)
    }

    pub fn segments_of(&self, process_id: i64) -> &[SegmentFile] {
        self.segments.get(&process_id).map_or(&[], Vec::as_slice)
    }

    /// Whether it has all that an earlier listing had of a process's segments.
    pub fn keeps_segments(&self, earlier: &Self, process_id: i64) -> bool {
        let own = self.segments_of(process_id);
        earlier.segments_of(process_id).iter().all(|file| own.binary_search(file).is_ok())
    }

    /// Whether it has all the other files of an earlier listing.
    pub fn keeps_others(&self, earlier: &Self) -> bool {
        earlier.others.iter().all(|name| self.others.binary_search(name).is_ok())
    }
}
