//! Opens a file, whatever its name: unzips it, tells its format, and turns text into UTF-8.

use std::fs::File;
use std::io::{self, BufReader, Cursor, ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::{Listener, Reading, Stop};

const BUFFER_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Json,
    Sqlite,
    Sheet,
}

type Source<'a> = Box<dyn Read + 'a>;

pub struct Input<'a> {
    pub format: Format,
    pub path: &'a Path,
    pub listener: &'a dyn Listener,
    /// Whether the path has these very bytes, and can be opened again.
    pub is_plain_file: bool,
    pub source: Source<'a>,
    /// Its first bytes, which `source` also gives.
    pub head: Vec<u8>,
}

struct Watched<'a> {
    file: File,
    path: &'a Path,
    listener: &'a dyn Listener,
    bytes: [u64; 2],
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.bytes[0] += count as u64;
        self.listener
            .progress(self.path, self.bytes[0] as f64 / self.bytes[1].max(self.bytes[0]).max(1) as f64);
        Ok(count)
    }
}

/// Gives again the error that ended a look ahead.
struct Failing(Option<io::Error>);

impl Read for Failing {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        self.0.take().map_or(Ok(0), Err)
    }
}

fn look_ahead(mut source: Source<'_>, bytes: usize) -> (Vec<u8>, Source<'_>) {
    let mut head = Vec::new();
    let failure = source.by_ref().take(bytes as u64).read_to_end(&mut head).err();
    (head.clone(), Box::new(Cursor::new(head).chain(Failing(failure)).chain(source)))
}

/// A zipped stream that ends early is cut off, and one with a wrong checksum is damaged.
pub fn failure(error: &io::Error, line: u64) -> Stop {
    match error.kind() {
        ErrorKind::UnexpectedEof => Stop::Truncated,
        _ => Stop::Damaged(format!("cannot read on after line {line}: {error}; copy or record it again")),
    }
}

impl<'a> Input<'a> {
    pub fn open(path: &'a Path, listener: &'a dyn Listener) -> Reading<Self> {
        let opened = File::open(path).and_then(|file| Ok((file.metadata()?, file)));
        let (metadata, file) =
            opened.map_err(|error| Stop::Damaged(format!("{error}; name a file that can be read")))?;
        let (mut head, mut source) =
            look_ahead(Box::new(Watched { file, path, listener, bytes: [0, metadata.len()] }), 16);
        let is_zipped = head.starts_with(b"\x1f\x8b");
        if is_zipped {
            let unzipped = MultiGzDecoder::new(BufReader::with_capacity(BUFFER_BYTES, source));
            (head, source) = look_ahead(Box::new(unzipped), 16);
        }
        let is_plain_file = !is_zipped && metadata.is_file();
        if head.starts_with(b"SQLite format 3\0") {
            return Ok(Self { format: Format::Sqlite, path, listener, is_plain_file, source, head });
        }
        if head.starts_with(b"NVIDIA Tegra") {
            return Err(Stop::Unknown(
                "it is a report of nsys's, so run `nsys export --type sqlite` on it".into(),
            ));
        }
        let mut decoder = DecodeReaderBytesBuilder::new();
        decoder.encoding(Some(encoding_rs::UTF_8)).bom_override(true).strip_bom(true);
        let decoded =
            decoder.build_with_buffer(source, vec![0; BUFFER_BYTES]).map_err(|error| failure(&error, 0))?;
        let (head, source) = look_ahead(Box::new(decoded), 1 << 18);
        let format = if head.trim_ascii_start().starts_with(b"{") { Format::Json } else { Format::Sheet };
        Ok(Self { format, path, listener, is_plain_file, source, head })
    }
}
