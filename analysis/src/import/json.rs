//! Walks the outer objects and arrays of a large document, and gives each small value within to `serde_json`.

use std::io::Read;

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::input::{Input, failure};
use super::{Reading, Stop};

const LOOK_AHEAD: usize = 1 << 18;
const MAX_VALUE_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 128;

pub struct Json<'a> {
    input: Input<'a>,
    buffer: Vec<u8>,
    at: usize,
    /// The line on which the buffer begins, from 0, and the bytes before it.
    line: u64,
    offset: u64,
    /// Set once there is no more: what reaching that point means.
    end: Option<Stop>,
    depth: usize,
}

/// The value at the start, and its length.
pub fn first<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> serde_json::Result<(T, usize)> {
    let mut values = serde_json::Deserializer::from_slice(bytes).into_iter();
    let value = values.next().unwrap_or_else(|| serde_json::from_slice(b""))?;
    Ok((value, values.byte_offset()))
}

fn lines(bytes: &[u8]) -> u64 {
    bytes.iter().filter(|&&byte| byte == b'\n').count() as u64
}

/// Mends what PyTorch writes that JSON forbids: bare control characters and backslashes in text, `nan` and `inf`.
/// Gives the object or text at the start and its old length, or `None` if it does not end here.
fn mend(bytes: &[u8]) -> Option<(Vec<u8>, usize)> {
    let (mut mended, mut at, mut depth, mut is_text) = (Vec::new(), 0, 0, false);
    while at == 0 || depth > 0 || is_text {
        let (byte, rest) = (*bytes.get(at)?, &bytes[at..]);
        let is_word =
            |word: &&[u8]| rest.get(..word.len()).is_some_and(|here| here.eq_ignore_ascii_case(word));
        let words: [&[u8]; 6] = [b"-infinity", b"infinity", b"-inf", b"inf", b"-nan", b"nan"];
        let mut length = 1;
        match byte {
            b'\\' if is_text && b"\"\\/bfnrtu".contains(rest.get(1)?) => {
                length = 2;
                mended.extend(&rest[..2]);
            }
            b'\\' | ..0x20 if is_text && byte != b'\n' => mended.extend(format!("\\u{byte:04x}").bytes()),
            // A line end in text means that a quote is missing, and the parser should say so here.
            b'\n' if is_text => return Some((bytes[..=at].into(), at)),
            _ if !is_text && words.iter().any(is_word) => {
                length = words.into_iter().find(is_word)?.len();
                mended.extend(b"null");
            }
            _ => {
                is_text ^= byte == b'"';
                depth += i64::from(!is_text && b"{[".contains(&byte))
                    - i64::from(!is_text && b"}]".contains(&byte));
                mended.push(byte);
            }
        }
        at += length;
    }
    Some((mended, at))
}

impl<'a> Json<'a> {
    pub fn new(input: Input<'a>) -> Self {
        Self { input, buffer: Vec::new(), at: 0, line: 0, offset: 0, end: None, depth: 0 }
    }

    /// Returns whether there is more than before.
    fn fill(&mut self) -> bool {
        if self.end.is_some() {
            return false;
        }
        self.line += lines(&self.buffer[..self.at]);
        self.offset += self.at as u64;
        self.buffer.drain(..std::mem::take(&mut self.at));
        let (before, wanted) = (self.buffer.len(), self.buffer.len().max(4 * LOOK_AHEAD));
        match self.input.source.by_ref().take(wanted as u64).read_to_end(&mut self.buffer) {
            Ok(count) if count == wanted => {}
            Ok(_) => self.end = Some(Stop::Companion),
            Err(error) => self.end = Some(failure(&error, self.line + lines(&self.buffer) + 1)),
        }
        self.buffer.len() > before
    }

    fn ran_out(&mut self) -> Stop {
        self.end
            .replace(Stop::Truncated)
            .filter(|end| matches!(end, Stop::Damaged(_)))
            .unwrap_or(Stop::Truncated)
    }

    fn damage(&self, lines_on: usize, cause: &str) -> Stop {
        let (line, byte) =
            (self.line + lines(&self.buffer[..self.at]) + 1 + lines_on as u64, self.offset + self.at as u64);
        Stop::Damaged(format!("line {line}, from byte {byte}: {cause}; mend that, or record it again"))
    }

    fn peek(&mut self) -> Reading<u8> {
        loop {
            self.at += self.buffer[self.at..].iter().take_while(|byte| byte.is_ascii_whitespace()).count();
            let is_short = self.buffer.len() - self.at < LOOK_AHEAD;
            if !(is_short && self.fill()) {
                // A file system pads with zeros what a crash left unwritten.
                let is_end = self.buffer[self.at..].iter().all(|&byte| byte == 0) && self.end.is_some();
                return if is_end { Err(self.ran_out()) } else { Ok(self.buffer[self.at]) };
            }
        }
    }

    fn take(&mut self, byte: u8) -> Reading<bool> {
        let is_there = self.peek()? == byte;
        self.at += usize::from(is_there);
        Ok(is_there)
    }

    fn expect(&mut self, byte: u8) -> Reading {
        self.take(byte)?
            .then_some(())
            .ok_or_else(|| self.damage(0, &format!("expected `{}`", char::from(byte))))
    }

    /// `parse` uses [`first`], and returns the length. It may be tried again, after a failure.
    pub fn value(&mut self, mut parse: impl FnMut(&[u8]) -> serde_json::Result<usize>) -> Reading {
        self.peek()?;
        loop {
            let rest = &self.buffer[self.at..];
            let parsed = match parse(rest) {
                Err(error) if error.is_eof() => None,
                Err(error) if error.is_syntax() => {
                    mend(rest).map(|(mended, length)| parse(&mended).map(|_| length))
                }
                parsed => Some(parsed),
            };
            let is_too_large = rest.len() > MAX_VALUE_BYTES;
            match parsed {
                Some(Ok(length)) => {
                    self.at += length;
                    return Ok(());
                }
                Some(Err(error)) => {
                    let text = error.to_string();
                    let cause = text.rsplit_once(" at line ").map_or(&*text, |parts| parts.0);
                    return Err(self.damage(error.line().saturating_sub(1), cause));
                }
                None if is_too_large => return Err(self.damage(0, "one event has over 64 MiB")),
                None if self.fill() => {}
                None => return Err(self.ran_out()),
            }
        }
    }

    pub fn owned<T: DeserializeOwned + Default>(&mut self) -> Reading<T> {
        let mut found = T::default();
        self.value(|bytes| {
            let length;
            (found, length) = first(bytes)?;
            Ok(length)
        })?;
        Ok(found)
    }

    /// A comma before the end passes, since PyTorch has written those.
    fn sequence(&mut self, [open, close]: [u8; 2], mut each: impl FnMut(&mut Self) -> Reading) -> Reading {
        self.expect(open)?;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(self.damage(0, "it nests more than 128 deep"));
        }
        while !self.take(close)? {
            each(self)?;
            if self.peek()? != close {
                self.expect(b',')?;
            }
        }
        self.depth -= 1;
        Ok(())
    }

    pub fn array(&mut self, each: impl FnMut(&mut Self) -> Reading) -> Reading {
        self.sequence(*b"[]", each)
    }

    /// An array's elements, one at a time.
    pub fn each<T: DeserializeOwned + Default>(&mut self, mut visit: impl FnMut(T)) -> Reading {
        self.array(|json| json.owned().map(&mut visit))
    }

    pub fn object(&mut self, mut each: impl FnMut(&mut Self, &str) -> Reading) -> Reading {
        self.sequence(*b"{}", |json| {
            let key: String = json.owned()?;
            json.expect(b':')?;
            each(json, &key)
        })
    }

    pub fn skip(&mut self) -> Reading {
        match self.peek()? {
            b'[' => self.each(|IgnoredAny| ()),
            b'{' => self.object(|json, _| json.skip()),
            _ => self.owned().map(|IgnoredAny| ()),
        }
    }

    /// Refuses anything after the document.
    pub fn end(&mut self) -> Reading {
        let was_whole = |json: &Self| matches!(json.end, None | Some(Stop::Companion));
        while self.buffer[self.at..].iter().all(|byte| byte.is_ascii_whitespace() || b"\0\x1a".contains(byte))
        {
            self.at = self.buffer.len();
            if !self.fill() {
                return if was_whole(self) { Ok(()) } else { Err(self.ran_out()) };
            }
        }
        Err(self.damage(0, "there is more after the end of the trace"))
    }
}
