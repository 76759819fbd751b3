//! One process's files. A *segment* is a journal and the table files that replace it when it is sealed.
//! All are named by the segment's first commit, so replaying a journal replaces files and doubles nothing.

use std::path::{Path, PathBuf};
use std::{fs, io};

use arrow_array::RecordBatch;
use bytes::Bytes;

use super::definitions::Definitions;
use super::disk::Disk;
use crate::dataset::Dataset;
use crate::encode::{Splicer, decode, encode};
use crate::files::{self, Draft};
use crate::journal::{Block, Journal};
use crate::process::Process;
use crate::schema::Table;
use crate::tables::TABLES;

/// Smaller batches are gathered and encoded again, since each row group has a fixed cost.
const MIN_GROUP_ROWS: usize = 1 << 14;
const MAX_GATHERED_BYTES: usize = 4 << 20;

struct TableFile {
    table: &'static Table,
    draft: Draft,
    splicer: Splicer,
    gathered: Vec<RecordBatch>,
    gathered_rows: usize,
    gathered_bytes: usize,
}

impl TableFile {
    /// `encoded` is `batches` as a Parquet file.
    fn add(&mut self, batches: Vec<RecordBatch>, encoded: &Bytes) -> io::Result<()> {
        let rows: usize = batches.iter().map(RecordBatch::num_rows).sum();
        if rows >= MIN_GROUP_ROWS {
            self.write_gathered()?;
            return self.draft.append(&self.splicer.append(encoded)?);
        }
        self.gathered_rows += rows;
        self.gathered_bytes += batches.iter().map(RecordBatch::get_array_memory_size).sum::<usize>();
        self.gathered.extend(batches);
        if self.gathered_rows >= MIN_GROUP_ROWS || self.gathered_bytes >= MAX_GATHERED_BYTES {
            self.write_gathered()?;
        }
        Ok(())
    }

    fn write_gathered(&mut self) -> io::Result<()> {
        if self.gathered.is_empty() {
            return Ok(());
        }
        (self.gathered_rows, self.gathered_bytes) = (0, 0);
        let encoded = encode(self.table, &std::mem::take(&mut self.gathered))?;
        self.draft.append(&self.splicer.append(&encoded)?)
    }

    fn finish(mut self) -> io::Result<Draft> {
        self.write_gathered()?;
        self.draft.append(&self.splicer.finish()?)?;
        Ok(self.draft)
    }
}

struct Segment {
    first: u64,
    journal: PathBuf,
    files: Vec<TableFile>,
    bytes: usize,
    has_definitions: bool,
}

pub struct Store {
    dataset: Dataset,
    process: Process,
    segment: Option<Segment>,
    disk: Disk,
}

impl Store {
    pub fn new(dataset: Dataset, process: Process) -> io::Result<Self> {
        Ok(Self { dataset, process, segment: None, disk: Disk::start()? })
    }

    /// Whether a writer journalled this commit, and may have died before it freed the entries.
    pub fn has_commit(dataset: &Dataset, process_id: i64, commit: u64) -> io::Result<bool> {
        let Some(last) = dataset.journals(process_id)?.pop() else { return Ok(false) };
        Ok(Journal::read(&last)?.blocks.last().is_some_and(|block| block.commit == commit))
    }

    /// Reads the definitions that earlier writers stored, and seals the journals that they left.
    pub fn replay(&mut self, definitions: &mut Definitions) -> io::Result<()> {
        for table in Definitions::TABLES {
            let batches = self.dataset.read(table, Some(self.process.process_id))?;
            batches.iter().for_each(|batch| definitions.restore(table, batch));
        }
        for path in self.dataset.journals(self.process.process_id)? {
            self.replay_journal(&path, definitions)?;
        }
        self.disk.wait()
    }

    fn replay_journal(&mut self, path: &Path, definitions: &mut Definitions) -> io::Result<()> {
        // A torn end costs nothing here: its entries were never freed, and are drained again.
        let blocks = Journal::read(path)?.blocks;
        let Some(first) = blocks.first().map(|block| block.commit) else {
            return fs::remove_file(path).map_err(files::at(path));
        };
        self.begin(first).journal = path.to_owned();
        for (name, encoded) in blocks.into_iter().flat_map(|block| block.parts) {
            let table = TABLES.iter().find(|table| table.name == name);
            let table =
                table.ok_or_else(|| files::at(path)(io::Error::other(format!("unknown table {name}"))))?;
            let batches = decode(encoded.clone())?;
            if Definitions::hold(table) {
                batches.iter().for_each(|batch| definitions.restore(table, batch));
            }
            self.add(first, table, batches, &encoded)?;
        }
        self.seal(definitions)
    }

    fn begin(&mut self, commit: u64) -> &mut Segment {
        self.segment.get_or_insert_with(|| Segment {
            first: commit,
            journal: self.dataset.journal(self.process.process_id, commit),
            files: Vec::new(),
            bytes: 0,
            has_definitions: false,
        })
    }

    /// Once this has returned, the rows survive the death of this process.
    pub fn journal(&mut self, commit: u64, rows: &[(&'static Table, RecordBatch)]) -> io::Result<Block> {
        self.disk.check()?;
        let mut block = Block { commit, parts: Vec::new() };
        for (table, batch) in rows {
            block.parts.push((table.name.into(), encode(table, std::slice::from_ref(batch))?));
        }
        let journal = self.begin(commit).journal.clone();
        block.append_to(&journal)?;
        self.disk.sync(journal);
        Ok(block)
    }

    /// Adds rows that have been journalled as `block` to their tables' files.
    pub fn file(&mut self, rows: Vec<(&'static Table, RecordBatch)>, block: &Block) -> io::Result<()> {
        let mut parts = rows.into_iter().zip(&block.parts);
        let filed = parts.try_for_each(|((table, batch), (_, encoded))| {
            self.add(block.commit, table, vec![batch], encoded)
        });
        // The journal is now the only whole copy, so it must stay: later rows start a new segment.
        filed.inspect_err(|_| self.segment = None)
    }

    fn add(
        &mut self,
        commit: u64,
        table: &'static Table,
        batches: Vec<RecordBatch>,
        encoded: &Bytes,
    ) -> io::Result<()> {
        let first = self.begin(commit).first;
        let path = self.dataset.file(table, self.process.process_id, first);
        let segment = self.begin(commit);
        segment.bytes += encoded.len();
        if Definitions::hold(table) {
            segment.has_definitions = true;
            return Ok(());
        }
        let index = match segment.files.iter().position(|file| file.table.name == table.name) {
            Some(index) => index,
            None => {
                let (draft, splicer) = (Draft::new(path, first)?, Splicer::new(table)?);
                let gathered = Vec::new();
                segment.files.push(TableFile {
                    table,
                    draft,
                    splicer,
                    gathered,
                    gathered_rows: 0,
                    gathered_bytes: 0,
                });
                segment.files.len() - 1
            }
        };
        segment.files[index].add(batches, encoded)
    }

    /// The size of the open segment's journal.
    pub fn open_bytes(&self) -> usize {
        self.segment.as_ref().map_or(0, |segment| segment.bytes)
    }

    /// Finishes the segment's files. They appear, and its journal goes, in the background.
    pub fn seal(&mut self, definitions: &Definitions) -> io::Result<()> {
        let Some(segment) = self.segment.take() else { return Ok(()) };
        let mut drafts = Vec::new();
        if segment.has_definitions {
            for mut rows in definitions.all().into_iter().filter(|rows| !rows.is_empty()) {
                let draft =
                    Draft::new(self.dataset.file(rows.table(), self.process.process_id, 0), segment.first)?;
                draft.append(&encode(rows.table(), &[rows.finish(&self.process)])?)?;
                drafts.push(draft);
            }
        }
        for file in segment.files {
            drafts.push(file.finish()?);
        }
        self.disk.publish(drafts, segment.journal);
        Ok(())
    }

    /// Waits for what is going on in the background.
    pub fn wait(&mut self) -> io::Result<()> {
        self.disk.wait()
    }
}
