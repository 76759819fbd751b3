//! A pool's file as a slice of atomic words, and the two locks on it.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::sync::atomic::AtomicU64;

use memmap2::{Advice, MmapOptions, MmapRaw};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use crate::layout::{Kind, Memory};

pub struct Mapping(MmapRaw);

impl Mapping {
    /// Maps the whole file. Its pages are touched now, so that no record pays for a page fault.
    pub fn new(file: &File) -> io::Result<Self> {
        let map = MmapOptions::new().populate().map_raw(file)?;
        // A forked child must neither write here nor keep the locks alive.
        map.advise(Advice::DontFork)?;
        Ok(Self(map))
    }
}

impl Memory for Mapping {
    type Word = AtomicU64;
    const SLOT_WORDS: usize = 16;
    const CHUNK_SLOTS: usize = 64;
    const LINE_WORDS: usize = 16;
    const KINDS: usize = Kind::COUNT;

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, writable and lives as long as `self`. Any bits are a valid
        // `AtomicU64`, and atomics may change under a shared reference, as other processes make them do.
        unsafe { std::slice::from_raw_parts(self.0.as_ptr().cast(), self.0.len() / 8) }
    }

    #[cfg(target_arch = "x86_64")]
    #[inline]
    fn prefetch(&self, offset: usize) {
        let address = self.0.as_ptr().wrapping_add(offset * 8);
        // SAFETY: a prefetch changes nothing and cannot fault, whatever the address.
        unsafe {
            std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly))
        };
    }
}

/// Each role locks one byte. The lock belongs to the open file, which the mapping keeps open: it needs no
/// descriptor that the host could close, and ends exactly when the mapping does, by death or `exec` too.
#[derive(Clone, Copy)]
pub enum Role {
    Owner,
    Drainer,
}

impl Role {
    fn byte(self) -> libc::flock {
        libc::flock {
            l_type: libc::F_WRLCK as _,
            l_whence: libc::SEEK_SET as _,
            l_start: self as _,
            l_len: 1,
            l_pid: 0,
        }
    }

    /// Returns false if another holds the role.
    pub fn take(self, file: &File) -> io::Result<bool> {
        match fcntl(file, FcntlArg::F_OFD_SETLK(&self.byte())) {
            Ok(_) => Ok(true),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    pub fn is_held(self, file: &File) -> io::Result<bool> {
        let mut lock = self.byte();
        fcntl(file, FcntlArg::F_OFD_GETLK(&mut lock))?;
        Ok(i32::from(lock.l_type) != libc::F_UNLCK)
    }
}
