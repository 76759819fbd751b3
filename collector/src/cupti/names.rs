//! Rings of names, which any thread writes with no lock.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

const LENGTH_BITS: u32 = 17;
const KERNEL_WORDS: u64 = 1 << 15;
const KNOWN_BITS: u32 = 13;
/// Of a time in nanoseconds, which makes a period 134 ms.
const PERIOD_BITS: u32 = 27;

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
        if last_key == key && self.age(name) < WORDS / 16 {
            return name;
        }
        let name = self.append(text());
        last.set((key, name));
        name
    }

    #[inline(never)]
    fn append(&self, text: &[u8]) -> Name {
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
        Name(position << LENGTH_BITS | text.len() as u64)
    }

    /// How many words have been written since the start of a name.
    #[inline]
    fn age(&self, name: Name) -> u64 {
        self.end.load(Relaxed).wrapping_sub(name.position())
    }

    #[inline(never)]
    fn holds(&self, name: Name, text: &[u8]) -> bool {
        let word = |index: u64| self.words[(index % WORDS) as usize].load(Relaxed).to_ne_bytes();
        let (whole, rest) = text.as_chunks::<8>();
        name.bytes() == text.len() as u64
            && (name.position()..).zip(whole).all(|(index, &bytes)| word(index) == bytes)
            && word(name.position() + whole.len() as u64).starts_with(rest)
    }

    /// Copies a name into `text`. Returns false if the ring has come round to it since.
    #[inline]
    pub fn read(&self, name: Name, text: &mut Vec<u8>) -> bool {
        text.clear();
        if name.bytes() == 0 {
            return true;
        }
        for index in name.position()..name.position() + name.bytes().div_ceil(8) {
            text.extend_from_slice(&self.words[(index % WORDS) as usize].load(Relaxed).to_ne_bytes());
        }
        text.truncate(name.bytes() as usize);
        fence(Acquire); // OVERWRITE
        self.age(name) <= WORDS
    }

    /// Empty if the ring has come round to it.
    pub fn get(&self, name: Name) -> Vec<u8> {
        let mut text = Vec::new();
        if self.read(name, &mut text) { text } else { Vec::new() }
    }
}

/// Kernels' names, which all threads find by their addresses. A model has hundreds, and copying one takes longer
/// than the rest of a launch.
pub struct KernelNames {
    ring: Names<KERNEL_WORDS>,
    /// A name, after a seal that ties it to an address and a period. A pair that two threads wrote has no valid seal.
    known: Box<[[AtomicU64; 2]; 1 << KNOWN_BITS]>,
}

#[inline]
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[inline]
fn seal(address: u64, time: u64, name: Name) -> u64 {
    address ^ scatter(name.0 ^ scatter(time >> PERIOD_BITS))
}

impl KernelNames {
    pub fn new() -> Self {
        Self { ring: Names::new(), known: Box::new([const { [const { AtomicU64::new(0) }; 2] }; _]) }
    }

    /// The text at an address is read again in each period, since an unloaded module's addresses can come back.
    #[inline]
    pub fn store<'a>(&self, address: u64, time: u64, text: impl FnOnce() -> &'a [u8]) -> Name {
        let [sealed, known] = &self.known[(scatter(address) >> (64 - KNOWN_BITS)) as usize];
        let name = Name(known.load(Relaxed));
        let is_fresh = self.ring.age(name) < KERNEL_WORDS / 2;
        if is_fresh && sealed.load(Relaxed) == seal(address, time, name) {
            return name;
        }
        let text = text();
        let name = if is_fresh && self.ring.holds(name, text) { name } else { self.ring.append(text) };
        known.store(name.0, Relaxed);
        sealed.store(seal(address, time, name), Relaxed);
        name
    }

    /// Empty if the ring has come round to it.
    pub fn get(&self, name: Name) -> Vec<u8> {
        self.ring.get(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_gets_its_new_text_in_the_next_period_and_the_same_text_is_stored_once() {
        let (names, period) = (KernelNames::new(), 1 << PERIOD_BITS);
        let first = names.store(64, 0, || b"first kernel");
        assert!(names.store(64, period - 1, || unreachable!()) == first);
        assert!(names.store(64, period, || b"first kernel") == first);
        let second = names.store(64, 2 * period, || b"first kernal");
        assert_eq!([first, second].map(|name| names.get(name)), [b"first kernel", b"first kernal"]);
    }

    #[test]
    fn more_kernels_than_there_are_places_for_keep_their_own_names() {
        let names = KernelNames::new();
        for time in (0..100_000).map(|launch| launch * 10_000) {
            let address = 8 + 8 * (scatter(time) >> (62 - KNOWN_BITS));
            let text = format!("kernel at {address}");
            assert_eq!(names.get(names.store(address, time, || text.as_bytes())), text.as_bytes());
        }
    }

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
