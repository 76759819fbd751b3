//! The buffers that CUPTI fills, which are used again and again.

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gprofcollect_format::pool::OnFull;

use super::Backend;
use crate::guard::locked;

pub const BUFFER_BYTES: usize = 1 << 20;
/// Room after a buffer, for the walk to look past its end.
pub const SLACK_BYTES: usize = 4096;
/// With this many lent, a request is declined where that is safe, and CUPTI drops and counts.
const MAX_LENT: usize = 128;
const MAX_SPARE: usize = 8;

type Memory = Vec<u64>;

#[derive(Default)]
struct Stock {
    spare: Vec<Memory>,
    /// With the number of each loan.
    lent: Vec<(u64, Memory)>,
    loans: u64,
}

#[derive(Default)]
pub struct Buffers {
    stock: Mutex<Stock>,
    /// The high half counts CUPTI's calls about our buffers, and the low half the kernels launched since the last.
    silence: AtomicU64,
}

impl Backend {
    pub fn lend(&self) -> Option<*mut u8> {
        let drops = self.session.options.on_full == OnFull::Drop;
        self.buffers.lend(drops && self.cupti.version.may_be_refused())
    }
}

impl Buffers {
    fn lend(&self, may_decline: bool) -> Option<*mut u8> {
        self.heard();
        let mut stock = locked(&self.stock);
        if may_decline && stock.lent.len() >= MAX_LENT {
            return None;
        }
        let mut memory = stock.spare.pop().or_else(|| {
            let (mut memory, words) = (Memory::new(), (BUFFER_BYTES + SLACK_BYTES) / 8);
            memory.try_reserve_exact(words).ok()?;
            memory.resize(words, 0);
            Some(memory)
        })?;
        let (address, loan) = (memory.as_mut_ptr().cast(), stock.loans);
        stock.lent.push((loan, memory));
        stock.loans += 1;
        Some(address)
    }

    /// Returns whether the buffer is ours.
    pub fn returning(&self, buffer: *mut u8) -> bool {
        self.heard();
        locked(&self.stock).lent.iter().any(|(_, memory)| memory.as_ptr().addr() == buffer.addr())
    }

    /// Leaves a buffer that is not ours alone.
    pub fn recycle(&self, buffer: *mut u8) {
        let mut stock = locked(&self.stock);
        if let Some(index) = stock.lent.iter().position(|(_, memory)| memory.as_ptr().addr() == buffer.addr())
        {
            let (_, memory) = stock.lent.swap_remove(index);
            if stock.spare.len() < MAX_SPARE {
                stock.spare.push(memory);
            }
        }
    }

    pub fn lent(&self) -> usize {
        locked(&self.stock).lent.len()
    }

    /// The number that the next loan will have.
    pub fn next_loan(&self) -> u64 {
        locked(&self.stock).loans
    }

    pub fn holds_loan_before(&self, loan: u64) -> bool {
        locked(&self.stock).lent.iter().any(|lent| lent.0 < loan)
    }

    /// CUPTI has accounted for the launches so far.
    pub fn heard(&self) {
        self.silence
            .fetch_update(Relaxed, Relaxed, |word| Some((word | u64::from(u32::MAX)).wrapping_add(1)))
            .ok();
    }

    /// Changes whenever CUPTI asks for a buffer or returns one.
    #[inline]
    pub fn events(&self) -> u32 {
        (self.silence.load(Relaxed) >> 32) as u32
    }

    /// Counts a kernel, if there has been no event since `events` was read before its launch.
    #[inline]
    pub fn launched_since(&self, events: u32) {
        let counted =
            |word: u64| ((word >> 32) as u32 == events && (word as u32) < u32::MAX).then_some(word + 1);
        self.silence.fetch_update(Relaxed, Relaxed, counted).ok();
    }

    /// The kernels launched since the last event. Their records should be in the buffers that are lent.
    pub fn silent_launches(&self) -> usize {
        self.silence.load(Relaxed) as u32 as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_buffers_are_used_again() {
        let (buffers, mut foreign) = (Buffers::default(), [0u8; 8]);
        let first = buffers.lend(true).unwrap();
        assert!(buffers.returning(first) && !buffers.returning(foreign.as_mut_ptr()));
        buffers.recycle(first);
        buffers.recycle(foreign.as_mut_ptr());
        assert_eq!(buffers.lend(true), Some(first));
    }

    #[test]
    fn a_launch_is_silent_only_if_no_buffer_moved_during_it() {
        let buffers = Buffers::default();
        let before = buffers.events();
        buffers.lend(true);
        buffers.launched_since(before);
        assert_eq!(buffers.silent_launches(), 0);
        buffers.launched_since(buffers.events());
        assert_eq!(buffers.silent_launches(), 1);
    }
}
