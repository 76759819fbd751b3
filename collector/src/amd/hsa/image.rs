//! The kernel descriptors in a code object's ELF *image*.
//!
//! ROCr's loader has them too, but for each it searches every executable that the process has ever made. That would
//! slow each load of a job that keeps compiling kernels more than the one before.

use elf::ElfBytes;
use elf::abi::STT_OBJECT;
use elf::endian::LittleEndian;
use foldhash::HashMap;

use crate::amd::common::rocr::runtime::LoadedObject;

type Descriptor = [u8; 64];

/// Copies, since the program may free the image before it freezes the executable.
pub struct ImageDescriptors {
    image_address: u64,
    /// By their addresses within the image. Variables of a descriptor's size are among them, and are never asked for.
    descriptors: HashMap<u64, Descriptor>,
}

impl ImageDescriptors {
    /// `None` if the image has no dynamic symbols.
    pub fn read(image: &[u8]) -> Option<Self> {
        let elf = ElfBytes::<LittleEndian>::minimal_parse(image).ok()?;
        let sections = elf.section_headers()?;
        let (symbols, _) = elf.dynamic_symbol_table().ok()??;
        let candidates = symbols.iter().filter(|symbol| {
            symbol.st_symtype() == STT_OBJECT && symbol.st_size == size_of::<Descriptor>() as u64
        });
        let descriptors = candidates.filter_map(|symbol| {
            let section = sections.get(symbol.st_shndx.into()).ok()?;
            let (contents, _) = elf.section_data(&section).ok()?;
            let offset = symbol.st_value.checked_sub(section.sh_addr)? as usize;
            Some((symbol.st_value, *contents.get(offset..)?.first_chunk()?))
        });
        Some(Self { image_address: image.as_ptr().addr() as u64, descriptors: descriptors.collect() })
    }

    /// `None` if `object` was loaded from another image.
    pub fn find(&self, object: &LoadedObject, kernel_object: u64) -> Option<Descriptor> {
        if object.image_address != self.image_address {
            return None;
        }
        self.descriptors.get(&kernel_object.wrapping_sub(object.delta as u64)).copied()
    }
}
