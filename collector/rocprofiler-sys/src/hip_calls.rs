//! Where HIP's tracer hook puts the arguments of each call.
//!
//! The table is text because a preloaded library would relocate a table of pointers in every process.

/// A line for each call: its name, then `NAME:KIND:OFFSET:BYTES` for each argument.
const TABLE: &str = include_str!("hip_calls.txt");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Stream,
    /// A C string, which may be null.
    Text,
    /// Any other pointer or handle.
    Pointer,
    /// An integer with a sign, or an enumerator.
    Signed,
    Unsigned,
    Float,
    /// Three `u32`.
    Dim3,
    /// Any other struct.
    Opaque,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Argument {
    pub name: &'static str,
    pub kind: Kind,
    /// In bytes, from the start of `hip_api_data_t::args`.
    pub offset: usize,
    pub bytes: usize,
}

/// The arguments of the call that `hipApiName` names so, if the table has it. This is a linear search.
pub fn arguments(call: &str) -> Option<impl Iterator<Item = Argument> + use<>> {
    let words = TABLE.lines().find_map(|line| {
        let mut words = line.split(' ');
        (words.next() == Some(call)).then_some(words)
    })?;
    Some(words.filter_map(parse))
}

fn parse(word: &'static str) -> Option<Argument> {
    let mut parts = word.split(':');
    let name = parts.next()?;
    let kind = match parts.next()? {
        "s" => Kind::Stream,
        "t" => Kind::Text,
        "p" => Kind::Pointer,
        "i" => Kind::Signed,
        "u" => Kind::Unsigned,
        "f" => Kind::Float,
        "d" => Kind::Dim3,
        _ => Kind::Opaque,
    };
    Some(Argument { name, kind, offset: parts.next()?.parse().ok()?, bytes: parts.next()?.parse().ok()? })
}
