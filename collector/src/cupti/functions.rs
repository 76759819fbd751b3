//! The functions of CUDA's two APIs that the backend listens to. They are chosen by name, from CUPTI's own
//! list, so that those of a later release are found too.

use cupti_sys::{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API, CUpti_CallbackDomain};
use gprofcollect_format::options::Trace;
use gprofcollect_format::records::Domain;

use super::library::Cupti;
use super::traces_work;

/// CUDA 13 has ids up to about 900.
const IDS: u32 = 2048;
const DOMAINS: [(CUpti_CallbackDomain, Domain); 2] =
    [(CUPTI_CB_DOMAIN_DRIVER_API, Domain::CUDA_DRIVER), (CUPTI_CB_DOMAIN_RUNTIME_API, Domain::CUDA)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Launches a kernel.
    Launch,
    LaunchGraph,
    /// Submits a copy or a fill.
    Submit,
    /// Waits for the GPU, or submits something that makes no record.
    Wait,
    Allocate,
    Instantiate,
    CreateContext,
    /// Destroys a context, and with it the records that CUPTI holds.
    EndContext,
    Other,
}

pub struct Function {
    pub name: &'static str,
    pub domain: Domain,
    pub role: Role,
    pub returns_status: bool,
    /// Whether the work that it causes is traced.
    pub causes_rows: bool,
    /// Whether it is a row in `api_calls` when the program calls it, and when the runtime does.
    pub recorded: bool,
    pub recorded_when_nested: bool,
}

pub struct Functions([Vec<Option<Function>>; 2]);

/// Without the suffixes for versions and for per-thread streams.
fn plain_name(mut name: &str) -> &str {
    let is_version =
        |suffix: &str| suffix.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
    while let Some((rest, _)) =
        name.rsplit_once('_').filter(|(_, suffix)| matches!(*suffix, "ptsz" | "ptds") || is_version(suffix))
    {
        name = rest;
    }
    name
}

fn role(name: &str) -> Role {
    let name = name.trim_start_matches('_');
    let verb = name.strip_prefix("cuda").or(name.strip_prefix("cu")).unwrap_or(name);
    let starts = |starts: &[&str]| starts.iter().any(|start| verb.starts_with(start));
    match verb {
        "LaunchHostFunc" => Role::Wait,
        _ if starts(&["Launch"]) => Role::Launch,
        "GraphLaunch" => Role::LaunchGraph,
        _ if starts(&["Memcpy", "Memset"]) => Role::Submit,
        _ if verb.ends_with("Synchronize") || starts(&["StreamWait", "CtxWaitEvent", "MemPrefetch"]) => {
            Role::Wait
        }
        _ if starts(&["Malloc", "Free", "HostAlloc", "MemAlloc", "MemFree", "MemHostAlloc"]) => {
            Role::Allocate
        }
        "MemCreate" | "MemRelease" | "HostRegister" | "HostUnregister" | "MemHostRegister"
        | "MemHostUnregister" | "ArrayCreate" | "Array3DCreate" | "ArrayDestroy" => Role::Allocate,
        _ if starts(&["GraphInstantiate", "GraphExecUpdate", "GraphClone"]) => Role::Instantiate,
        "CtxCreate" | "DevicePrimaryCtxRetain" => Role::CreateContext,
        "DeviceReset" | "ThreadExit" | "CtxDestroy" | "DevicePrimaryCtxReset" | "DevicePrimaryCtxRelease" => {
            Role::EndContext
        }
        _ => Role::Other,
    }
}

impl Function {
    /// `None` if the backend has no need to hear of it.
    fn new(name: &'static str, domain: Domain, trace: Trace) -> Option<Self> {
        let (name, role) = (plain_name(name), role(plain_name(name)));
        let in_full = if domain == Domain::CUDA { trace.api } else { trace.driver };
        let recorded = in_full
            || (trace.launches
                && matches!(role, Role::Launch | Role::LaunchGraph | Role::Submit | Role::Wait));
        let causes_rows = match role {
            Role::Launch | Role::LaunchGraph | Role::Submit => traces_work(trace),
            Role::Allocate => trace.allocations,
            _ => false,
        };
        let steers = matches!(role, Role::Instantiate | Role::CreateContext | Role::EndContext);
        let returns_other = name.starts_with("cudaGetError")
            || name == "cudaCreateChannelDesc"
            || (name.starts_with("__") && role == Role::Other);
        (name.trim_start_matches('_').starts_with("cu") && (recorded || causes_rows || steers)).then_some(
            Self {
                name,
                domain,
                role,
                returns_status: !returns_other,
                causes_rows,
                recorded,
                recorded_when_nested: in_full,
            },
        )
    }
}

impl Functions {
    pub fn list(cupti: &Cupti, trace: Trace) -> Self {
        Self(DOMAINS.map(|(vendor_domain, domain)| {
            (0..IDS).map(|id| Function::new(cupti.callback_name(vendor_domain, id)?, domain, trace)).collect()
        }))
    }

    #[inline]
    pub fn get(&self, domain: CUpti_CallbackDomain, id: u32) -> Option<&Function> {
        self.0[usize::from(domain == CUPTI_CB_DOMAIN_RUNTIME_API)].get(id as usize)?.as_ref()
    }

    pub fn all(&self) -> impl Iterator<Item = (CUpti_CallbackDomain, u32, &Function)> {
        let ids = DOMAINS.into_iter().flat_map(|(domain, _)| (0..IDS).map(move |id| (domain, id)));
        ids.filter_map(|(domain, id)| Some((domain, id, self.get(domain, id)?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_lose_their_suffixes_and_give_their_roles() {
        for (name, plain, expected) in [
            ("cudaLaunchKernelExC_ptsz_v11060", "cudaLaunchKernelExC", Role::Launch),
            ("__cudaLaunchKernel_v13000", "__cudaLaunchKernel", Role::Launch),
            ("cuMemcpyHtoD_v2_ptds", "cuMemcpyHtoD", Role::Submit),
            ("cuGraphLaunch_ptsz", "cuGraphLaunch", Role::LaunchGraph),
            ("cudaLaunchHostFunc_v10000", "cudaLaunchHostFunc", Role::Wait),
            ("cuCtxSynchronize", "cuCtxSynchronize", Role::Wait),
            ("cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxReset", Role::EndContext),
            ("cuMemSetAccess", "cuMemSetAccess", Role::Other),
            ("cudaGraphAddMemcpyNode_v10000", "cudaGraphAddMemcpyNode", Role::Other),
        ] {
            assert_eq!((plain_name(name), role(plain)), (plain, expected));
        }
    }
}
