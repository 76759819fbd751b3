//! What is known of a collective, from PyTorch's description or from a name.

use super::model::Text;

/// The longer first, where one holds another.
const OPERATIONS: [&str; 12] = [
    "allreduce",
    "allgather",
    "reducescatter",
    "alltoall",
    "broadcast",
    "sendrecv",
    "barrier",
    "reduce",
    "gather",
    "scatter",
    "send",
    "recv",
];

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Collective {
    pub operation: Option<&'static str>,
    pub bytes: Option<i64>,
    pub communicator: Option<Text>,
    pub size: Option<i64>,
}

/// The operation in a name such as `nccl:all_reduce`, `_allgather_base` or `ncclDevKernel_SendRecv`.
pub fn operation(name: &str) -> Option<&'static str> {
    let name = name.split('(').next()?.to_ascii_lowercase().replace('_', "");
    OPERATIONS.into_iter().find(|operation| name.contains(operation))
}

/// Whether a kernel is NCCL's or RCCL's.
pub fn is_library_kernel(name: &str) -> bool {
    ["nccl", "rccl", "msccl"].iter().any(|start| name.trim_start_matches("void ").starts_with(start))
}

/// The size of one of PyTorch's scalar types, by any of its names.
pub fn element_bytes(scalar: &str) -> Option<i64> {
    Some(match scalar.to_ascii_lowercase().trim_start_matches("c10::") {
        "bool" | "byte" | "char" | "unsigned char" | "signed char" => 1,
        name if name.starts_with("float8") => 1,
        "half" | "bfloat16" | "short" | "short int" => 2,
        "float" | "int" => 4,
        "double" | "long" | "long int" | "complexfloat" => 8,
        "complexdouble" => 16,
        _ => return None,
    })
}
