//! What HIP's own copy and fill kernels do, read from their arguments.
//!
//! The kernels keep their names across releases and change their arguments. Each layout repeats some of
//! its information, in an end address or in the grid, and is accepted only where that agrees.

/// The arguments that are read, in words.
pub const WORDS: usize = 9;
const BLOCK: u64 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blit {
    Copy,
    Fill,
}

/// `src` is 0 in a fill.
#[derive(Debug, PartialEq, Eq)]
pub struct Span {
    pub src: u64,
    pub dst: u64,
    pub bytes: u64,
}

fn halves(word: u64) -> (u64, u64) {
    (word & 0xffff_ffff, word >> 32)
}

impl Blit {
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"__amd_rocclr_copyBuffer" => Some(Self::Copy),
            b"__amd_rocclr_fillBufferAligned" => Some(Self::Fill),
            _ => None,
        }
    }

    /// `grid` is the number of work-items.
    pub fn span(self, arguments: &[u64; WORDS], grid: u64) -> Option<Span> {
        match self {
            Self::Copy => copy_since_6_2(arguments)
                .or_else(|| copy_6_1(arguments))
                .or_else(|| copy_to_6_0(arguments, grid)),
            Self::Fill => fill_since_6_2(arguments)
                .or_else(|| fill_6_1(arguments))
                .or_else(|| fill_to_6_0(arguments, grid)),
        }
    }
}

fn checked_copy(span: Span, remainder_and_unit: u64, end: u64) -> Option<Span> {
    let (remainder, unit) = halves(remainder_and_unit);
    (matches!(unit, 4 | 16) && end.checked_add(remainder)? == span.dst.checked_add(span.bytes)?)
        .then_some(span)
}

fn copy_since_6_2(&[src, dst, bytes, remainder_and_unit, end, ..]: &[u64; WORDS]) -> Option<Span> {
    checked_copy(Span { src, dst, bytes }, remainder_and_unit, end)
}

fn copy_6_1(
    &[src, dst, src_offset, dst_offset, bytes, remainder_and_unit, end, ..]: &[u64; WORDS],
) -> Option<Span> {
    checked_copy(
        Span { src: src.checked_add(src_offset)?, dst: dst.checked_add(dst_offset)?, bytes },
        remainder_and_unit,
        end,
    )
}

/// One work-item for each four bytes, and one for the remainder.
fn copy_to_6_0(
    &[src, dst, src_offset, dst_offset, items, remainder, ..]: &[u64; WORDS],
    grid: u64,
) -> Option<Span> {
    let remainder = Some(halves(remainder).0)
        .filter(|&bytes| bytes < 4 && items.checked_next_multiple_of(BLOCK) == Some(grid))?;
    let bytes = items.checked_sub(1)? * 4 + remainder;
    Some(Span { src: src.checked_add(src_offset)?, dst: dst.checked_add(dst_offset)?, bytes })
}

fn fill_up_to(dst: u64, end: u64) -> Option<Span> {
    (end > dst).then(|| Span { src: 0, dst, bytes: end - dst })
}

fn fill_since_6_2(&[dst, pattern, size_and_unit, end, ..]: &[u64; WORDS]) -> Option<Span> {
    let unit = halves(size_and_unit).1;
    fill_up_to(dst, end).filter(|span| {
        dst != 0 && pattern != 0 && matches!(unit, 1 | 2 | 4 | 8 | 16) && span.bytes % unit == 0
    })
}

/// Older fills have a destination for each unit of 1, 2, 4... bytes, and all but one are null.
fn destination(pointers: &[u64], offset: u64) -> Option<(u64, u64)> {
    let mut given = pointers.iter().enumerate().filter(|(_, pointer)| **pointer != 0);
    let (index, pointer) = given.next().filter(|_| given.next().is_none())?;
    Some((pointer.checked_add(offset.checked_mul(1 << index)?)?, 1 << index))
}

fn fill_6_1(arguments: &[u64; WORDS]) -> Option<Span> {
    let [.., offset, end] = *arguments;
    fill_up_to(destination(&arguments[..5], offset)?.0, end)
}

/// One work-item for each repeat of the pattern.
fn fill_to_6_0(arguments: &[u64; WORDS], grid: u64) -> Option<Span> {
    let [.., pattern_units, offset, repeats, _] = *arguments;
    let (dst, unit) = destination(&arguments[..4], offset)
        .filter(|_| repeats.checked_next_multiple_of(BLOCK) == Some(grid))?;
    Some(Span { src: 0, dst, bytes: repeats.checked_mul(halves(pattern_units).0 * unit)? })
}

#[cfg(test)]
mod tests {
    use super::*;

    const SRC: u64 = 0x7f00_0000_0000;
    const DST: u64 = 0x7e00_0000_0000;

    #[test]
    fn each_layout_gives_the_same_span() {
        let copy = Some(Span { src: SRC + 4, dst: DST + 8, bytes: 1027 });
        let (three_over, end) = (4 << 32 | 3, DST + 8 + 1024);
        assert_eq!(Blit::Copy.span(&[SRC + 4, DST + 8, 1027, three_over, end, 512, 0, 0, 0], 512), copy);
        assert_eq!(Blit::Copy.span(&[SRC, DST, 4, 8, 1027, three_over, end, 512, 0], 512), copy);
        assert_eq!(Blit::Copy.span(&[SRC, DST, 4, 8, 257, 3, 0, 0, 0], 512), copy);

        let fill = Some(Span { src: 0, dst: DST + 8, bytes: 1024 });
        assert_eq!(Blit::Fill.span(&[DST + 8, SRC, 4 << 32 | 1, end, 256, 0, 0, 0, 0], 256), fill);
        assert_eq!(Blit::Fill.span(&[0, 0, DST, 0, 0, SRC, 1, 2, end], 256), fill);
        assert_eq!(Blit::Fill.span(&[0, 0, DST, 0, SRC, 1, 2, 256, 0], 256), fill);
    }

    #[test]
    fn arguments_that_disagree_give_nothing() {
        for arguments in [[0; WORDS], [u64::MAX; WORDS], [SRC, DST, 1027, 4 << 32, DST + 2048, 512, 0, 0, 0]]
        {
            assert_eq!([Blit::Copy.span(&arguments, 512), Blit::Fill.span(&arguments, 512)], [None, None]);
        }
    }
}
