//! Writes a process's rows of one table at once, with no pool or journal, for sources that can be read again.

use std::io;

use crate::dataset::Dataset;
use crate::encode::{Builder, Splicer};
use crate::files::Draft;
use crate::process::Process;
use crate::schema::Row;

const GROUP_ROWS: usize = 1 << 16;
const GROUP_TEXT_BYTES: usize = 64 << 20;

/// The file, still to be published in place of any earlier one. `None` if there are no rows.
pub fn draft<'a, R: Row<'a>>(
    dataset: &Dataset,
    process: &Process,
    rows: impl Iterator<Item = R>,
) -> io::Result<Option<Draft>> {
    let mut rows = rows.peekable();
    if rows.peek().is_none() {
        return Ok(None);
    }
    let draft = Draft::new(dataset.file(R::TABLE, process.process_id, 0))?;
    let (mut builder, mut splicer) = (Builder::new(R::TABLE), Splicer::new(R::TABLE)?);
    while let Some(row) = rows.next() {
        builder.push(&row);
        let is_large = builder.rows() % 256 == 0 && builder.text_bytes() >= GROUP_TEXT_BYTES;
        if builder.rows() >= GROUP_ROWS || is_large || rows.peek().is_none() {
            draft.append(&splicer.append(&builder.finish(process).file?)?)?;
        }
    }
    draft.append(&splicer.finish()?)?;
    Ok(Some(draft))
}
