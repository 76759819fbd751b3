//! The distinct values of a column, and each value's *key* among them.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

const RECENT_BITS: u32 = 10;
/// What [`Texts::clear`] keeps room for.
const KEPT_BYTES: usize = 1 << 20;
const KEPT_TEXTS: usize = 1 << 15;

/// Guesses at keys, which are cheaper to check than a hash map is to search.
type Recent = [u32; 1 << RECENT_BITS];

/// Where in a table of recent keys to look for a number.
#[inline]
fn place(number: u64) -> usize {
    (number.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - RECENT_BITS)) as usize
}

/// The distinct values, and each value's key.
pub(crate) fn intern(values: &[i64]) -> (Vec<i64>, Vec<u32>) {
    let mut distinct = Vec::new();
    let mut known = foldhash::HashMap::default();
    let mut recent: Recent = [0; _];
    let keys = values.iter().map(|&value| {
        let guess = &mut recent[place(value as u64)];
        if distinct.get(*guess as usize) != Some(&value) {
            *guess = *known.entry(value).or_insert_with(|| {
                distinct.push(value);
                distinct.len() as u32 - 1
            });
        }
        *guess
    });
    let keys = keys.collect();
    (distinct, keys)
}

/// Whether a dictionary would be about as long as the column, to judge by the first values.
pub(crate) fn hardly_repeat(values: &[i64]) -> bool {
    /// More than the kernels of a large model's step, after which values come again.
    const SAMPLE: usize = 4096;
    values.len() > SAMPLE && intern(&values[..SAMPLE]).0.len() > SAMPLE / 10 * 9
}

/// Texts as Parquet's dictionary page has them, each after its length. So a new one costs no allocation.
#[derive(Default)]
pub(crate) struct TextPage {
    bytes: Vec<u8>,
    /// Where each text ends.
    ends: Vec<usize>,
}

impl TextPage {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    #[inline]
    fn get(&self, key: u32) -> Option<&[u8]> {
        let end = *self.ends.get(key as usize)?;
        let start = key.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        Some(&self.bytes[start + size_of::<u32>()..end])
    }

    fn push(&mut self, text: &str) -> u32 {
        self.bytes.extend((text.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(text.as_bytes());
        self.ends.push(self.bytes.len());
        self.ends.len() as u32 - 1
    }
}

#[derive(Default)]
pub(crate) struct Texts {
    pub page: TextPage,
    keys: HashTable<u32>,
    hasher: foldhash::fast::RandomState,
    /// By where the text came from, since a kernel's long name is in the same place each time, and by its length
    /// and its last bytes, since other texts share a buffer.
    recent: Option<Box<Recent>>,
    /// The key that [`key_of_bytes`](Self::key_of_bytes) gave last.
    last: u32,
}

#[inline]
fn ending(text: &str) -> u64 {
    // The end of a long name would be one more cache miss.
    text.as_bytes()
        .last_chunk()
        .filter(|_| text.len() <= 64)
        .map_or(0, |&bytes| u32::from_ne_bytes(bytes).into())
}

impl Texts {
    #[inline]
    pub fn key(&mut self, text: &str) -> u32 {
        let place = place(text.as_ptr() as u64 ^ (text.len() as u64) << 32 ^ ending(text));
        match self.recent.as_ref().map(|recent| recent[place]) {
            Some(guess) if self.page.get(guess) == Some(text.as_bytes()) => guess,
            _ => self.look_up(text, place),
        }
    }

    /// Bytes that are not UTF-8 become U+FFFD.
    #[inline]
    pub fn key_of_bytes(&mut self, bytes: &[u8]) -> u32 {
        if self.page.get(self.last) != Some(bytes) {
            self.last = self.key(&crate::text::decode(bytes));
        }
        self.last
    }

    #[inline(never)]
    fn look_up(&mut self, text: &str, place: usize) -> u32 {
        let Self { page, keys, hasher, .. } = self;
        let wanted = Some(text.as_bytes());
        let is_wanted = |&key: &u32| page.get(key) == wanted;
        let key = match keys.entry(hasher.hash_one(wanted), is_wanted, |&key| hasher.hash_one(page.get(key)))
        {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(free) => *free.insert(page.push(text)).get(),
        };
        self.recent.get_or_insert_with(|| Box::new([0; _]))[place] = key;
        key
    }

    /// Keeps some memory, which would otherwise be grown and faulted in again for each commit.
    pub fn clear(&mut self) {
        self.page.bytes.clear();
        self.page.bytes.shrink_to(KEPT_BYTES);
        self.page.ends.clear();
        self.page.ends.shrink_to(KEPT_TEXTS);
        self.keys.clear();
        self.keys.shrink_to(KEPT_TEXTS, |_| unreachable!("the table is empty"));
    }
}
