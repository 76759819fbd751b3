//! The functions of CUDA's two APIs that the backend listens to, chosen from CUPTI's own list.

use cupti_sys::{CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_CB_DOMAIN_RUNTIME_API, CUpti_CallbackDomain};
use gprofcollect_format::options::{Options, Trace};
use gprofcollect_format::records::Domain;

use super::library::Cupti;
use crate::api::{Function, Role};

/// CUDA 13 has ids up to about 900.
const IDS: u32 = 2048;
const DOMAINS: [(CUpti_CallbackDomain, Domain); 2] =
    [(CUPTI_CB_DOMAIN_DRIVER_API, Domain::CUDA_DRIVER), (CUPTI_CB_DOMAIN_RUNTIME_API, Domain::CUDA)];

pub struct Functions([Vec<Option<Function>>; 2]);

/// Whether what such a function does is traced.
#[inline]
pub fn causes_rows(role: Role, trace: Trace) -> bool {
    if role == Role::Allocate { trace.allocations } else { role.submits() && trace.has_work() }
}

impl Functions {
    pub fn list(cupti: &Cupti, options: &Options) -> Self {
        let is_needed = |function: &Function| {
            function.is_recorded(false)
                || causes_rows(function.role, options.trace)
                || (matches!(function.role, Role::BeginCapture | Role::EndCapture)
                    && (options.filter.counts() || options.hardware.mode().is_some()))
                || matches!(
                    function.role,
                    Role::Instantiate
                        | Role::CreateContext
                        | Role::EndContext
                        | Role::StartProfiler
                        | Role::StopProfiler
                )
        };
        Self(DOMAINS.map(|(vendor_domain, domain)| {
            let name = |id| {
                cupti
                    .callback_name(vendor_domain, id)
                    .filter(|name| name.trim_start_matches('_').starts_with("cu"))
            };
            (0..IDS).map(|id| Some(Function::new(name(id)?, domain, options)).filter(is_needed)).collect()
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
