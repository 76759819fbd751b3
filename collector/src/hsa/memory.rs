//! Where memory is, and the rows of `allocations`.

use std::sync::Mutex;

use foldhash::HashMap;
use gprofcollect_format::records::{Allocation, Device, Memory, MemoryOperation, Place, Segment};
use hsa_sys::*;

use super::runtime::LoadedObject;
use super::{Backend, locked};
use crate::local;

/// What a program frees memory by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Block {
    Address(u64),
    /// A virtual-memory handle.
    Handle(u64),
}

/// The live allocations, so that a free has the size that was asked for and the two cancel. The lock is
/// taken only beside calls that go to the driver, and only when allocations are traced.
#[derive(Default)]
pub struct Sizes(Mutex<HashMap<Block, Allocation>>);

fn blank(operation: MemoryOperation) -> Allocation {
    Allocation { operation, flags: u64::MAX, ..Allocation::default() }
}

impl Backend {
    /// Where an address is. Of some memory, such as managed memory, ROCr knows nothing.
    pub fn place(&self, address: u64) -> Place {
        let info = self.runtime.pointer(address);
        let (device, memory) = match (info.type_, self.agents.gpu(info.agentOwner.handle)) {
            (HSA_EXT_POINTER_TYPE_UNKNOWN, _) => Default::default(),
            (HSA_EXT_POINTER_TYPE_LOCKED, _) => (Device::default(), Memory::PAGEABLE),
            (_, Some(gpu)) => (gpu.device, Memory::DEVICE),
            (HSA_EXT_POINTER_TYPE_HSA, None) => (Device::default(), Memory::PINNED),
            _ => Default::default(),
        };
        Place { address, device, memory, padding: 0 }
    }

    /// As `place`, but memory that ROCr does not know belongs to the agent that the program named.
    pub fn place_or(&self, address: u64, agent: u64) -> Place {
        match (self.place(address), self.agents.gpu(agent)) {
            (place, _) if place.memory != Memory::default() => place,
            (place, Some(gpu)) => Place { device: gpu.device, memory: Memory::DEVICE, ..place },
            (place, None) => Place { memory: Memory::PAGEABLE, ..place },
        }
    }

    fn note(&self, allocation: Allocation) {
        local::record(self.session, |_, origin| Allocation { origin, ..allocation });
    }

    pub fn allocated(&self, pool: u64, block: Block, bytes: usize) {
        let (segment, flags) = self.runtime.pool(pool);
        let owner = self.agents.owner_of_pool(pool);
        let allocation = Allocation {
            address: if let Block::Address(address) = block { address } else { 0 },
            bytes: bytes as u64,
            device: owner.map(|gpu| gpu.device).unwrap_or_default(),
            memory: if owner.is_some() { Memory::DEVICE } else { Memory::PINNED },
            ..blank(MemoryOperation::ALLOCATE)
        };
        locked(&self.sizes.0).insert(block, allocation);
        let segment = match segment {
            Some(HSA_AMD_SEGMENT_GLOBAL) => Segment::GLOBAL,
            Some(HSA_AMD_SEGMENT_READONLY) => Segment::READONLY,
            Some(HSA_AMD_SEGMENT_PRIVATE) => Segment::PRIVATE,
            Some(HSA_AMD_SEGMENT_GROUP) => Segment::GROUP,
            _ => Segment::default(),
        };
        self.note(Allocation { segment, flags: flags.map_or(u64::MAX, Into::into), ..allocation });
    }

    /// Called before the memory goes, since another thread may then get the same address. A block that
    /// was never allocated makes no row.
    pub fn freeing(&self, block: Block) {
        let allocation = locked(&self.sizes.0).remove(&block);
        if let Some(allocation) = allocation {
            self.note(Allocation { operation: MemoryOperation::FREE, ..allocation });
        }
    }

    pub fn granted(&self, address: u64, bytes: Option<usize>, agents: impl Iterator<Item = u64>) {
        let known = locked(&self.sizes.0).get(&Block::Address(address)).map(|allocation| allocation.bytes);
        let bytes = bytes.map(|bytes| bytes as u64).or(known).unwrap_or(0);
        let grant = Allocation {
            address,
            bytes,
            memory: self.place(address).memory,
            ..blank(MemoryOperation::GRANT)
        };
        agents.for_each(|agent| self.note(Allocation { device: self.agents.device(agent), ..grant }));
    }

    /// The loader takes its memory from inside ROCr, where no hook sees it.
    pub fn code_memory(&self, operation: MemoryOperation, object: &LoadedObject) {
        if self.session.trace.allocations {
            let (address, bytes, device) = (object.base, object.bytes, self.agents.device(object.agent));
            self.note(Allocation {
                address,
                bytes,
                device,
                memory: Memory::DEVICE,
                is_code: 1,
                ..blank(operation)
            });
        }
    }
}
