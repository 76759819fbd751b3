//! A ring of names, which any thread writes with no lock.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

const LENGTH_BITS: u32 = 17;

/// Where in a ring a name is, and below that its length.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Name(u64);

impl Name {
    pub const EMPTY: Self = Self(0);

    fn position(self) -> u64 {
        self.0 >> LENGTH_BITS
    }

    fn bytes(self) -> u64 {
        self.0 % (1 << LENGTH_BITS)
    }
}

pub struct Names<const WORDS: u64> {
    words: Box<[AtomicU64]>,
    end: AtomicU64,
}

impl<const WORDS: u64> Names<WORDS> {
    pub fn new() -> Self {
        Self { words: (0..WORDS).map(|_| 0.into()).collect(), end: 0.into() }
    }

    /// Stores the text that `key` stands for, unless `last` shows that this thread did so lately. Key 0 is no text.
    #[inline]
    pub fn store<'a>(&self, last: &Cell<(u64, Name)>, key: u64, text: impl FnOnce() -> &'a [u8]) -> Name {
        let (last_key, name) = last.get();
        if key == 0 {
            return Name::EMPTY;
        }
        if last_key == key && self.end.load(Relaxed).wrapping_sub(name.position()) < WORDS / 16 {
            return name;
        }
        let text = text();
        let text = &text[..text.len().min((1 << LENGTH_BITS) - 1)];
        let position = self.end.fetch_add(text.len().div_ceil(8) as u64, Relaxed);
        fence(Release); // OVERWRITE
        let ((whole, rest), words) = (text.as_chunks::<8>(), &self.words[..WORDS as usize]);
        let put =
            |index: u64, bytes| words[(index % WORDS) as usize].store(u64::from_ne_bytes(bytes), Relaxed);
        (position..).zip(whole).for_each(|(index, &bytes)| put(index, bytes));
        if !rest.is_empty() {
            put(
                position + whole.len() as u64,
                std::array::from_fn(|place| rest.get(place).copied().unwrap_or(0)),
            );
        }
        let name = Name(position << LENGTH_BITS | text.len() as u64);
        last.set((key, name));
        name
    }

    /// Copies a name into `text`. Returns false if the ring has come round to it since.
    #[inline]
    pub fn read(&self, name: Name, text: &mut Vec<u8>) -> bool {
        text.clear();
        for index in name.position()..name.position() + name.bytes().div_ceil(8) {
            text.extend_from_slice(&self.words[(index % WORDS) as usize].load(Relaxed).to_ne_bytes());
        }
        text.truncate(name.bytes() as usize);
        fence(Acquire); // OVERWRITE
        name.bytes() == 0 || self.end.load(Relaxed) - name.position() <= WORDS
    }

    /// Empty if the ring has come round to it.
    pub fn get(&self, name: Name) -> Vec<u8> {
        let mut text = Vec::new();
        if self.read(name, &mut text) { text } else { Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_right_until_the_ring_comes_round_and_then_is_refused() {
        let (names, last) = (Names::<64>::new(), Cell::new((0, Name::EMPTY)));
        let first = names.store(&last, 1, || b"nine byte");
        assert!(names.store(&last, 1, || unreachable!()) == first);
        let later: Vec<_> = (2..64).map(|key| names.store(&last, key, || b"8 bytes!")).collect();
        assert_eq!(names.get(first), b"nine byte");
        let wrapped = names.store(&last, 99, || b"x");
        assert_eq!([first, later[0], wrapped].map(|name| names.get(name)), [&b""[..], b"8 bytes!", b"x"]);
    }
}
