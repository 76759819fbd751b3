//! Chooses the backend on a ROCm that has rocprofiler-register.
//!
//! Each runtime hands its tables of functions to that library, which loads the sdk if it sees a tool, and
//! aborts if there is none to load. So this library never shows itself as a tool. It stands in front of the
//! function that takes the tables, and starts the sdk itself when it has chosen to.
#![allow(unsafe_code)]

use std::ffi::{c_char, c_void};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use gprofcollect_format::options::BackendChoice;
use gprofcollect_format::records::{Device, Severity};
use rocprofiler_sys::*;

use crate::guard::{guarded, locked};
use crate::host::{self, Library};
use crate::hsa::{self, Runtime, Tables};
use crate::samples::Sink;
use crate::sdk::{self, Absence, Table};
use crate::session::{self, Session};
use crate::{hip, missed, settings};

/// ROCr's own version in ROCm 7.0, the last on which the HSA backend was compared with a driver's log.
const LAST_CHECKED_ROCR: u32 = 11_899;

const INLINE_VARIABLE: &str = "ROCPROFILER_QUEUE_INTERPOSITION";

/// Whether ROCr registers here, so that `OnLoad` has nothing to choose.
static HAS_CHOSEN: AtomicBool = AtomicBool::new(false);
static HIP_REGISTERS: AtomicBool = AtomicBool::new(false);
/// HIP's table, if it came before ROCr's and no tool took it.
static EARLY_HIP: Mutex<Option<Table>> = Mutex::new(None);

pub fn has_chosen() -> bool {
    HAS_CHOSEN.load(SeqCst)
}

/// Counters and samples are the sdk's alone. Tracing goes on.
pub fn forgo_without_sdk(session: &'static Session, cause: &str) {
    Sink::new(session)
        .forgo(Device::default(), &format!("that needs rocprofiler-sdk, from ROCm 6.2 on, and {cause}"));
}

/// The function that the caller would have reached. `RTLD_NEXT` misses a ROCm that was loaded privately.
fn find_real(import: rocprofiler_register_import_func_t) -> rocprofiler_register_library_api_table_fn {
    let caller = import.and_then(|import| host::path_of(import as *const c_void));
    let own = host::own_path();
    caller.into_iter().chain(host::libraries(&["librocprofiler-register"])).find_map(|path| {
        // SAFETY: that is the function's type.
        let real: rocprofiler_register_library_api_table_fn =
            unsafe { Library::loaded(&path)?.function(c"rocprofiler_register_library_api_table") };
        real.filter(|&real| host::path_of(real as *const c_void) != own)
    })
}

/// # Safety
/// `root` is ROCr's table, in a call that it makes as it starts.
unsafe fn choose(session: &'static Session, register: Option<PathBuf>, version: u32, root: *mut c_void) {
    // SAFETY: as the caller promises.
    let tables = unsafe { Tables::new(root.cast()) };
    let runtime = Runtime::of(tables.as_ref().ok());
    let is_checked = tables.is_ok() && version <= LAST_CHECKED_ROCR && runtime.is_checked();
    let (choice, hook_is_known) = (session.options.backend, runtime.is_7_1_or_older());
    // Later sdks keep a queue's write index to themselves, and would never submit an intercept queue's packets.
    let clashes = !hook_is_known
        && sdk::is_in_use()
        && std::env::var_os(INLINE_VARIABLE).is_none_or(|value| value != "0");
    let clash = format!(
        "on this ROCm the HSA backend could hang beside another tool of rocprofiler-sdk, unless {INLINE_VARIABLE}=0"
    );
    if let Some(library) = settings::get().and_then(|settings| settings.inherited_sdk.as_ref()) {
        let (name, library) = (sdk::LIBRARY_VARIABLE, library.display());
        let message = format!(
            "{name}={library} starts rocprofiler-sdk early, which can lose tools their kernels; unset it"
        );
        session.diagnose(Severity::WARNING, &message);
    }
    let needs_sdk = session.options.hardware.mode().is_some();
    if choice == BackendChoice::Sdk || (choice == BackendChoice::Auto && (needs_sdk || !is_checked)) {
        match (
            sdk::join(register).and_then(|tool| tool.attach(session, runtime, tables.as_ref().ok())),
            choice,
        ) {
            (Ok(()), _) if HIP_REGISTERS.load(SeqCst) => return,
            (Ok(()), _) => return hip::hook::install(session, hook_is_known),
            (Err(absence), BackendChoice::Sdk) => {
                return missed::refuse(session, &format!("{absence}; use --backend hsa"));
            }
            (Err(absence), _) if clashes => {
                return missed::refuse(session, &format!("{absence}, and {clash}"));
            }
            (Err(absence), _) if needs_sdk => forgo_without_sdk(session, &absence.to_string()),
            (Err(Absence::Missing(_)), _) => {}
            (Err(absence), _) => {
                session.diagnose(Severity::WARNING, &format!("{absence}, so the HSA backend is used"))
            }
        }
    }
    if clashes {
        return missed::refuse(session, &clash);
    }
    // Before the sdk copies the tables for any other tool, so that its calls go through our hooks.
    hsa::attach(session, tables);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rocprofiler_register_library_api_table(
    name: *const c_char,
    import: rocprofiler_register_import_func_t,
    version: u32,
    tables: *mut *mut c_void,
    count: u64,
    id: *mut rocprofiler_register_library_indentifier_t,
) -> rocprofiler_register_error_code_t {
    // SAFETY: a runtime passes its name, and `count` tables that last as long as it does.
    let (runtime, first) = unsafe { (host::text(name), tables.as_ref().filter(|_| count == 1).copied()) };
    let real = guarded(|| find_real(import)).flatten();
    guarded(|| {
        let options = &settings::get()?.options;
        let register = real.and_then(|real| host::path_of(real as *const c_void));
        HIP_REGISTERS.fetch_or(runtime.starts_with(b"hip"), SeqCst);
        if let (b"hsa", Some(root)) = (runtime, first) {
            HAS_CHOSEN.store(true, SeqCst);
            missed::tables_offered();
            // SAFETY: this is that call.
            unsafe { choose(session::begun()?, register, version, root) };
        } else if options.backend != BackendChoice::Hsa && sdk::is_about_to_start() {
            // It admits no tool afterwards, and which backend suits is not known until ROCr starts.
            sdk::join(register).ok();
        }
        Some(())
    });
    // SAFETY: the caller's arguments go where they would have gone.
    let status =
        real.map_or(ROCP_REG_NO_TOOLS, |real| unsafe { real(name, import, version, tables, count, id) });
    guarded(|| {
        let table = first.filter(|_| status == ROCP_REG_NO_TOOLS).map(|table| (version, table));
        // SAFETY: these are the runtimes' own tables, which no tool has taken.
        unsafe {
            match runtime {
                b"hip" => {
                    *locked(&EARLY_HIP) = table.map(|(version, table)| Table::new(c"hip", version, table))
                }
                b"hsa" => table
                    .into_iter()
                    .for_each(|(version, table)| sdk::hand_over(Table::new(c"hsa", version, table))),
                _ => {}
            }
        }
        let hip = locked(&EARLY_HIP).take_if(|_| sdk::is_attached());
        hip.into_iter().for_each(sdk::hand_over);
    });
    // After success ROCr loads no HSA tool, and so would not tell that backend when it shuts down.
    if runtime == b"hsa" && status == ROCP_REG_SUCCESS && hsa::is_attached() {
        ROCP_REG_NO_TOOLS
    } else {
        status
    }
}
