//! Hooks on the creation and destruction of queues.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;

use gprofcollect_format::records::{self, Kernel, QueueOperation, Severity};
use hsa_sys::*;

use super::super::Backend;
use super::super::pacer::Pacer;
use super::super::packet::Packet;
use super::super::queue::Queue;
use super::launches::intercept;
use super::{Api, backend};
use crate::{local, missed};

type ErrorCallback = Option<unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void)>;

pub fn hook(api: &mut Api) {
    api.core.hsa_queue_create_fn = Some(create);
    api.core.hsa_queue_destroy_fn = Some(destroy);
    api.amd.hsa_amd_queue_create_fn = Some(create_from_descriptors);
    api.amd.hsa_amd_counted_queue_acquire_fn = Some(acquire_counted);
    api.amd.base.hsa_amd_profiling_set_profiler_enabled_fn = Some(enable_timing);
    api.amd.base.hsa_amd_queue_intercept_create_fn = Some(create_for_another_tool);
}

struct Request {
    agent: hsa_agent_t,
    packets: u32,
    kind: hsa_queue_type32_t,
    callback: ErrorCallback,
    data: *mut c_void,
    scratch_bytes: u32,
    shared_bytes: u32,
    /// Whether it comes from another tool, which will intercept the queue too.
    is_shared: bool,
}

fn note(
    backend: &Backend,
    operation: QueueOperation,
    queue_id: Option<u64>,
    agent: u64,
    packets: u32,
) -> u64 {
    let device = backend.agents.device(agent);
    local::record(backend.session, |id, origin| records::Queue {
        origin,
        queue_id: queue_id.unwrap_or(id),
        stream: 0,
        device,
        operation,
        packets,
    })
}

/// Makes a traced queue. `None` leaves the request to ROCr, which then also gives the right error.
///
/// # Safety
/// The request is the program's.
unsafe fn create_traced(backend: &Backend, request: &Request) -> Option<*mut hsa_queue_t> {
    backend.agents.gpu(request.agent.handle)?;
    // SAFETY: as the caller promises.
    let make = || unsafe { wrap(backend, request) };
    if request.kind == HSA_QUEUE_TYPE_COOPERATIVE {
        backend.cooperative.get_or_make(request.agent, make)
    } else {
        make()
    }
}

/// # Safety
/// As for [`create_traced`].
unsafe fn wrap(backend: &Backend, request: &Request) -> Option<*mut hsa_queue_t> {
    let Request { agent, packets, kind, callback, data, scratch_bytes, shared_bytes, is_shared } = *request;
    let packets = backend.runtime.safe_ring(backend.session, packets);
    let (runtime, amd) = (&backend.runtime, &backend.runtime.api.amd.base);
    let (create, register) =
        amd.hsa_amd_queue_intercept_create_fn.zip(amd.hsa_amd_queue_intercept_register_fn)?;
    let enable_timing = amd.hsa_amd_profiling_set_profiler_enabled_fn?;
    let grown = packets
        .checked_mul(Pacer::GROWTH)
        .filter(|&grown| runtime.is_rocm5 && grown <= runtime.max_queue_size(agent.handle));

    let mut handle = null_mut();
    // SAFETY: forwarded. On success `handle` is a queue that nobody else has yet.
    unsafe {
        let status = create(
            agent,
            grown.unwrap_or(packets),
            kind,
            callback,
            data,
            scratch_bytes,
            shared_bytes,
            &mut handle,
        );
        let ring =
            (status == HSA_STATUS_SUCCESS).then(|| ((*handle).base_address as usize, (*handle).size))?;
        let pacer = runtime.is_rocm5.then(|| Pacer::new(runtime, ring.1)).flatten();
        let id = note(backend, QueueOperation::CREATE, None, agent.handle, ring.1);
        let queue = Arc::new(Queue::new(backend, id, agent.handle, ring, pacer, is_shared));
        if enable_timing(handle, 1) == HSA_STATUS_SUCCESS
            && register(handle, Some(intercept), Arc::as_ptr(&queue).cast_mut().cast()) == HSA_STATUS_SUCCESS
            && backend.queues.insert(handle, queue.clone())
        {
            return Some(handle);
        }
        original!(backend, core.hsa_queue_destroy_fn(handle));
        retire(backend, &queue);
    }
    None
}

/// # Safety
/// ROCr has destroyed the queue, so no packet holds its signals.
unsafe fn retire(backend: &Backend, queue: &Queue) {
    note(backend, QueueOperation::DESTROY, Some(queue.id), queue.agent, queue.ring.1);
    // SAFETY: as the caller promises.
    unsafe { destroy_signals(backend, queue) };
}

/// # Safety
/// The queue is gone, or the runtime is shutting down.
pub unsafe fn destroy_signals(backend: &Backend, queue: &Queue) {
    // SAFETY: `retire` has taken the signals out of everything that used them.
    queue.retire(backend).into_iter().for_each(|signal| unsafe { backend.runtime.destroy_signal(signal) });
}

/// Says so if ROCr has made a GPU queue that is not traced.
fn admit_untraced(backend: &Backend, agent: hsa_agent_t, status: hsa_status_t) -> hsa_status_t {
    if status == HSA_STATUS_SUCCESS && backend.agents.gpu(agent.handle).is_some() {
        backend.record(|| {
            missed::dispatch_seen();
            backend.session.diagnose(
                Severity::WARNING,
                "a queue could not be intercepted (is another profiler active?), so its kernels are missing",
            );
            backend.session.lose::<Kernel>("unsupported", None);
        });
    }
    status
}

unsafe extern "C" fn create(
    agent: hsa_agent_t,
    packets: u32,
    kind: hsa_queue_type32_t,
    callback: ErrorCallback,
    data: *mut c_void,
    scratch_bytes: u32,
    shared_bytes: u32,
    result: *mut *mut hsa_queue_t,
) -> hsa_status_t {
    let (backend, request) = (
        backend(),
        Request { agent, packets, kind, callback, data, scratch_bytes, shared_bytes, is_shared: false },
    );
    // SAFETY: forwarded. `result` is null, which ROCr refuses, or a place for the queue.
    unsafe {
        if let Some(result) = result.as_mut()
            && let Some(handle) = backend.record(|| create_traced(backend, &request)).flatten()
        {
            *result = handle;
            return HSA_STATUS_SUCCESS;
        }
        let status = original!(
            backend,
            core.hsa_queue_create_fn(
                agent,
                packets,
                kind,
                callback,
                data,
                scratch_bytes,
                shared_bytes,
                result
            )
        );
        admit_untraced(backend, agent, status)
    }
}

/// The request that a descriptor makes, if it is for a compute queue and ROCr would accept it.
///
/// An intercept queue's ring is in host memory. HIP asks for device memory by default on recent GPUs, but
/// writes packets in a way that suits either, so those flags are not a reason to lose its kernels.
fn request_of(agent: hsa_agent_t, descriptor: &hsa_amd_queue_create_desc_t) -> Option<Request> {
    const KNOWN_FLAGS: u16 =
        HSA_AMD_QUEUE_CREATE_DEVICE_MEM_RING_BUF | HSA_AMD_QUEUE_CREATE_DEVICE_MEM_QUEUE_DESCRIPTOR;
    let (compute, bytes) = (&descriptor.compute, descriptor.queue_size_bytes);
    let acceptable = descriptor.version == HSA_AMD_QUEUE_CREATE_DESC_VERSION
        && descriptor.engine_type == HSA_AMD_QUEUE_ENGINE_COMPUTE
        && descriptor.flags & !KNOWN_FLAGS == 0
        && bytes.is_power_of_two()
        && descriptor.priority <= HSA_AMD_QUEUE_PRIORITY_HIGH
        && compute.cu_mask.is_null() == (compute.cu_mask_count == 0)
        && compute.cu_mask_count.is_multiple_of(32)
        && (descriptor.traffic_class, descriptor.reserved_header, descriptor.reserved, compute.reserved)
            == Default::default();
    acceptable.then(|| Request {
        agent,
        packets: bytes / size_of::<Packet>() as u32,
        kind: compute.type_,
        callback: descriptor.callback,
        data: descriptor.callback_data,
        scratch_bytes: compute.private_segment_size,
        shared_bytes: u32::MAX,
        is_shared: false,
    })
}

/// # Safety
/// The descriptor is the program's.
unsafe fn create_from_descriptor(
    backend: &Backend,
    agent: hsa_agent_t,
    descriptor: &mut hsa_amd_queue_create_desc_t,
) -> hsa_status_t {
    // SAFETY: forwarded, and `handle` is the new queue.
    unsafe {
        let Some(handle) =
            backend.record(|| create_traced(backend, &request_of(agent, descriptor)?)).flatten()
        else {
            let status = original!(backend, amd.hsa_amd_queue_create_fn(agent, descriptor, 1));
            let compute = descriptor.engine_type == HSA_AMD_QUEUE_ENGINE_COMPUTE;
            return if compute { admit_untraced(backend, agent, status) } else { status };
        };
        let (mut status, compute) = (HSA_STATUS_SUCCESS, descriptor.compute);
        if descriptor.priority != HSA_AMD_QUEUE_PRIORITY_NORMAL {
            status = original!(backend, amd.base.hsa_amd_queue_set_priority_fn(handle, descriptor.priority));
        }
        if status == HSA_STATUS_SUCCESS && compute.cu_mask_count > 0 {
            status = original!(
                backend,
                amd.base.hsa_amd_queue_cu_set_mask_fn(handle, compute.cu_mask_count, compute.cu_mask)
            );
        }
        descriptor.queue = handle;
        if status != HSA_STATUS_SUCCESS {
            destroy(std::mem::take(&mut descriptor.queue));
        }
        status
    }
}

/// As in ROCr, a failure does not stop the batch, and the first one is the result.
unsafe extern "C" fn create_from_descriptors(
    agent: hsa_agent_t,
    descriptors: *mut hsa_amd_queue_create_desc_t,
    count: u32,
) -> hsa_status_t {
    let backend = backend();
    // SAFETY: forwarded. The descriptors are read as a list only if their version gives their size.
    unsafe {
        if descriptors.is_null() || count == 0 || (*descriptors).version != HSA_AMD_QUEUE_CREATE_DESC_VERSION
        {
            return admit_untraced(
                backend,
                agent,
                original!(backend, amd.hsa_amd_queue_create_fn(agent, descriptors, count)),
            );
        }
        let descriptors = slice::from_raw_parts_mut(descriptors, count as usize).iter_mut();
        let statuses = descriptors.map(|descriptor| create_from_descriptor(backend, agent, descriptor));
        statuses
            .fold(HSA_STATUS_SUCCESS, |first, next| if first == HSA_STATUS_SUCCESS { next } else { first })
    }
}

/// The sdk, or a tool that was loaded later, has replaced our hook and makes the program's queues itself. ROCr
/// runs the callback that was registered last first, so ours sees what that tool sends to the GPU.
unsafe extern "C" fn create_for_another_tool(
    agent: hsa_agent_t,
    packets: u32,
    kind: hsa_queue_type32_t,
    callback: ErrorCallback,
    data: *mut c_void,
    scratch: u32,
    shared: u32,
    result: *mut *mut hsa_queue_t,
) -> hsa_status_t {
    let backend = backend();
    let request = Request {
        agent,
        packets,
        kind,
        callback,
        data,
        scratch_bytes: scratch,
        shared_bytes: shared,
        is_shared: true,
    };
    // SAFETY: forwarded, as in `create`. On ROCm 5 the ring must be paced, which takes being alone on it.
    let status = unsafe {
        if let Some(result) = result
            .as_mut()
            .filter(|_| !backend.runtime.is_rocm5 && backend.agents.gpu(agent.handle).is_some())
            && let Some(handle) = backend.record(|| wrap(backend, &request)).flatten()
        {
            *result = handle;
            return HSA_STATUS_SUCCESS;
        }
        original!(
            backend,
            amd.base.hsa_amd_queue_intercept_create_fn(
                agent, packets, kind, callback, data, scratch, shared, result
            )
        )
    };
    admit_untraced(backend, agent, status)
}

/// ROCr makes these queues itself, past the tables.
unsafe extern "C" fn acquire_counted(
    agent: hsa_agent_t,
    kind: hsa_queue_type_t,
    priority: hsa_amd_queue_priority_t,
    callback: ErrorCallback,
    data: *mut c_void,
    flags: u64,
    result: *mut *mut hsa_queue_t,
) -> hsa_status_t {
    let backend = backend();
    // SAFETY: forwarded.
    let status = unsafe {
        original!(
            backend,
            amd.hsa_amd_counted_queue_acquire_fn(agent, kind, priority, callback, data, flags, result)
        )
    };
    admit_untraced(backend, agent, status)
}

unsafe extern "C" fn destroy(handle: *mut hsa_queue_t) -> hsa_status_t {
    let backend = backend();
    // A forked child has copies of the locks, in any state.
    let ours = backend.session.is_current();
    if ours && backend.cooperative.contains(handle) {
        return HSA_STATUS_SUCCESS;
    }
    // First, since the next queue may get the same address.
    let queue = ours.then(|| backend.queues.remove(handle)).flatten();
    // SAFETY: forwarded.
    let status = unsafe { original!(backend, core.hsa_queue_destroy_fn(handle)) };
    match queue {
        Some(queue) if status == HSA_STATUS_SUCCESS => {
            // SAFETY: ROCr has destroyed it.
            backend.record(|| unsafe { retire(backend, &queue) });
        }
        // The dispatch callback can still be called.
        queue => std::mem::forget(queue),
    }
    status
}

unsafe extern "C" fn enable_timing(handle: *mut hsa_queue_t, enable: c_int) -> hsa_status_t {
    let backend = backend();
    // SAFETY: forwarded.
    unsafe {
        let enable = if backend.queues.find(handle).is_some() { 1 } else { enable };
        original!(backend, amd.base.hsa_amd_profiling_set_profiler_enabled_fn(handle, enable))
    }
}
