// The ABI of rocprofiler-sdk, as far as tracing needs it. tests/layout.rs compares it with AMD's headers.
//
// Names are the vendor's. What differs between 0.x (ROCm 6) and 1.x is in the namespaces v0 and v1,
// and NAME_fn is the type of the exported function NAME. A struct that has a `size` may be longer or
// shorter at run time. Where the vendor has a union, this has the one arm that a tracer reads.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Other codes were renumbered within 0.x, so ask for their text.
enum rocprofiler_status_t { ROCPROFILER_STATUS_SUCCESS = 0 };

struct rocprofiler_agent_id_t { uint64_t handle; };
struct rocprofiler_buffer_id_t { uint64_t handle; };
struct rocprofiler_callback_thread_t { uint64_t handle; };
struct rocprofiler_context_id_t { uint64_t handle; };
struct rocprofiler_queue_id_t { uint64_t handle; };
struct rocprofiler_stream_id_t { uint64_t handle; };
struct rocprofiler_user_data_t { uint64_t value; };
struct rocprofiler_dim3_t { uint32_t x, y, z; };

// Tools

// `finalize_func` is a client_finalize_t of the ABI in use. The result is ignored.
typedef int (*rocprofiler_tool_initialize_t)(const void *finalize_func, void *tool_data);
typedef void (*rocprofiler_tool_finalize_t)(void *tool_data);

struct rocprofiler_tool_configure_result_t {
  size_t size;
  rocprofiler_tool_initialize_t initialize;
  rocprofiler_tool_finalize_t finalize;
  void *tool_data;
};

// `version` is 10000 major + 100 minor + patch, and says which client_id_t `client_id` points to.
typedef rocprofiler_tool_configure_result_t *(*rocprofiler_configure_func_t)(
    uint32_t version, const char *runtime_version, uint32_t priority, void *client_id);

typedef rocprofiler_status_t (*rocprofiler_force_configure_fn)(rocprofiler_configure_func_t configure);
// Both give 0 before, -1 during and 1 after.
typedef rocprofiler_status_t (*rocprofiler_is_initialized_fn)(int *status);
typedef rocprofiler_status_t (*rocprofiler_is_finalized_fn)(int *status);
typedef rocprofiler_status_t (*rocprofiler_get_version_fn)(uint32_t *major, uint32_t *minor, uint32_t *patch);
typedef rocprofiler_status_t (*rocprofiler_get_timestamp_fn)(uint64_t *boottime_ns);
typedef rocprofiler_status_t (*rocprofiler_get_thread_id_fn)(uint64_t *thread_id);
typedef const char *(*rocprofiler_get_status_string_fn)(rocprofiler_status_t status);

// Contexts

typedef rocprofiler_status_t (*rocprofiler_create_context_fn)(rocprofiler_context_id_t *context);
typedef rocprofiler_status_t (*rocprofiler_start_context_fn)(rocprofiler_context_id_t context);
typedef rocprofiler_status_t (*rocprofiler_stop_context_fn)(rocprofiler_context_id_t context);
typedef rocprofiler_status_t (*rocprofiler_context_is_active_fn)(rocprofiler_context_id_t context, int *active);
typedef rocprofiler_status_t (*rocprofiler_context_is_valid_fn)(rocprofiler_context_id_t context, int *valid);

// Agents

enum rocprofiler_agent_version_t { ROCPROFILER_AGENT_INFO_VERSION_0 = 1 };
enum rocprofiler_agent_type_t { ROCPROFILER_AGENT_TYPE_CPU = 1, ROCPROFILER_AGENT_TYPE_GPU = 2 };

// As long as the shortest release's, since the query refuses a size above its own.
struct rocprofiler_agent_v0_t {
  uint64_t size;
  rocprofiler_agent_id_t id;
  rocprofiler_agent_type_t type;
  uint32_t unused_20[11];
  uint32_t wave_front_size;
  uint32_t num_xcc;
  uint32_t cu_count;
  uint32_t unused_76[6];
  uint32_t gfx_target_version;
  uint16_t vendor_id;
  uint16_t device_id;
  uint32_t location_id;
  uint32_t domain;
  uint32_t drm_render_minor;
  uint64_t unused_120[7];
  uint64_t local_mem_size;
  uint64_t hive_id;
  uint64_t gpu_id;
  uint64_t unused_200[6];
  const char *name;
  const char *vendor_name;
  const char *product_name;
  const char *model_name;
  uint32_t node_id;
  int32_t logical_node_id;
  int32_t logical_node_type_id;
};

typedef rocprofiler_status_t (*rocprofiler_query_available_agents_cb_t)(
    rocprofiler_agent_version_t version, const rocprofiler_agent_v0_t **agents, size_t count, void *data);
typedef rocprofiler_status_t (*rocprofiler_query_available_agents_fn)(
    rocprofiler_agent_version_t version, rocprofiler_query_available_agents_cb_t callback, size_t agent_size,
    void *data);

// Operations. Those of HIP and HSA calls are best looked up by name.

enum {
  ROCPROFILER_CODE_OBJECT_LOAD = 1,
  ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER = 2,

  ROCPROFILER_KERNEL_DISPATCH_ENQUEUE = 1,
  ROCPROFILER_KERNEL_DISPATCH_COMPLETE = 2,

  ROCPROFILER_MEMORY_COPY_HOST_TO_HOST = 1,
  ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE = 2,
  ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST = 3,
  ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE = 4,

  ROCPROFILER_MEMORY_ALLOCATION_ALLOCATE = 1,
  ROCPROFILER_MEMORY_ALLOCATION_VMEM_ALLOCATE = 2,
  ROCPROFILER_MEMORY_ALLOCATION_FREE = 3,
  ROCPROFILER_MEMORY_ALLOCATION_VMEM_FREE = 4,

  ROCPROFILER_HIP_STREAM_CREATE = 1,
  ROCPROFILER_HIP_STREAM_DESTROY = 2,
  ROCPROFILER_HIP_STREAM_SET = 3,

  ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA = 0,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA = 1,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop = 2,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA = 3,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop = 4,
  ROCPROFILER_MARKER_CONTROL_API_ID_roctxProfilerPause = 0,
  ROCPROFILER_MARKER_CONTROL_API_ID_roctxProfilerResume = 1,
  ROCPROFILER_MARKER_NAME_API_ID_roctxNameOsThread = 0,
};

// Callback tracing

enum rocprofiler_callback_tracing_kind_t {
  ROCPROFILER_CALLBACK_TRACING_HSA_CORE_API = 1,
  ROCPROFILER_CALLBACK_TRACING_HSA_AMD_EXT_API = 2,
  ROCPROFILER_CALLBACK_TRACING_HSA_IMAGE_EXT_API = 3,
  ROCPROFILER_CALLBACK_TRACING_HSA_FINALIZE_EXT_API = 4,
  ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API = 5,
  ROCPROFILER_CALLBACK_TRACING_HIP_COMPILER_API = 6,
  ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API = 7,
  ROCPROFILER_CALLBACK_TRACING_MARKER_CONTROL_API = 8,
  ROCPROFILER_CALLBACK_TRACING_MARKER_NAME_API = 9,
  ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT = 10,
  ROCPROFILER_CALLBACK_TRACING_KERNEL_DISPATCH = 12,
  ROCPROFILER_CALLBACK_TRACING_MEMORY_COPY = 13,
  ROCPROFILER_CALLBACK_TRACING_MEMORY_ALLOCATION = 16,  // from 0.6
  ROCPROFILER_CALLBACK_TRACING_HIP_STREAM = 20,         // from 1.0
};

enum rocprofiler_callback_phase_t {
  ROCPROFILER_CALLBACK_PHASE_NONE = 0,
  ROCPROFILER_CALLBACK_PHASE_ENTER = 1,
  ROCPROFILER_CALLBACK_PHASE_LOAD = 1,
  ROCPROFILER_CALLBACK_PHASE_EXIT = 2,
  ROCPROFILER_CALLBACK_PHASE_UNLOAD = 2,
};

enum rocprofiler_code_object_storage_type_t {
  ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_FILE = 1,
  ROCPROFILER_CODE_OBJECT_STORAGE_TYPE_MEMORY = 2,
};

struct rocprofiler_callback_tracing_code_object_load_data_t {
  uint64_t size;
  uint64_t code_object_id;
  rocprofiler_agent_id_t rocp_agent;
  uint64_t hsa_agent;
  const char *uri;
  uint64_t load_base;
  uint64_t load_size;
  int64_t load_delta;
  rocprofiler_code_object_storage_type_t storage_type;
  uint64_t memory_base;  // with file storage, a descriptor in the low half
  uint64_t memory_size;
};

struct rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t {
  uint64_t size;
  uint64_t kernel_id;
  uint64_t code_object_id;
  const char *kernel_name;
  uint64_t kernel_object;
  uint32_t kernarg_segment_size;
  uint32_t kernarg_segment_alignment;
  uint32_t group_segment_size;
  uint32_t private_segment_size;
  uint32_t sgpr_count;
  uint32_t arch_vgpr_count;
  uint32_t accum_vgpr_count;
  int64_t kernel_code_entry_byte_offset;  // from 0.6
  uint64_t kernel_address;
};

struct rocprofiler_kernel_dispatch_info_t {
  uint64_t size;  // leaves the padding out
  rocprofiler_agent_id_t agent_id;
  rocprofiler_queue_id_t queue_id;
  uint64_t kernel_id;
  uint64_t dispatch_id;
  uint32_t private_segment_size;
  uint32_t group_segment_size;
  rocprofiler_dim3_t workgroup_size;
  rocprofiler_dim3_t grid_size;
  uint64_t unused_72[7];
};

struct rocprofiler_callback_tracing_kernel_dispatch_data_t {
  uint64_t size;
  uint64_t start_timestamp;
  uint64_t end_timestamp;
  rocprofiler_kernel_dispatch_info_t dispatch_info;
};

struct rocprofiler_callback_tracing_memory_copy_data_t {
  uint64_t size;
  uint64_t start_timestamp;
  uint64_t end_timestamp;
  rocprofiler_agent_id_t dst_agent_id;
  rocprofiler_agent_id_t src_agent_id;
  uint64_t bytes;
  uint64_t dst_address;  // from 1.0
  uint64_t src_address;
};

struct rocprofiler_callback_tracing_memory_allocation_data_t {
  uint64_t size;
  uint64_t start_timestamp;
  uint64_t end_timestamp;
  rocprofiler_agent_id_t agent_id;
  uint64_t address;
  uint64_t allocation_size;
};

struct rocprofiler_callback_tracing_hip_stream_data_t {
  uint64_t size;
  rocprofiler_stream_id_t stream_id;
  uint64_t stream_value;
};

// The payload of a call is its size, a union of arguments that grows with the runtime, and then the
// result. So the result is found from the end: it starts this many bytes before `size`.
const size_t HIP_API_RETVAL_BYTES = 24;
const size_t HSA_API_RETVAL_BYTES = 8;

struct rocprofiler_callback_tracing_marker_api_data_t {
  uint64_t size;
  uint64_t args[2];  // first the text, the range's id or the thread's id
  uint64_t retval;
};

// Each goes on while the callback returns 0.
typedef int (*rocprofiler_callback_tracing_kind_operation_cb_t)(
    rocprofiler_callback_tracing_kind_t kind, uint32_t operation, void *data);
typedef int (*rocprofiler_callback_tracing_operation_args_cb_t)(
    rocprofiler_callback_tracing_kind_t kind, uint32_t operation, uint32_t number, const void *address,
    int32_t indirections, const char *type_name, const char *name, const char *value, int32_t dereferences,
    void *data);

typedef rocprofiler_status_t (*rocprofiler_iterate_callback_tracing_kind_operations_fn)(
    rocprofiler_callback_tracing_kind_t kind, rocprofiler_callback_tracing_kind_operation_cb_t callback, void *data);
typedef rocprofiler_status_t (*rocprofiler_query_callback_tracing_kind_operation_name_fn)(
    rocprofiler_callback_tracing_kind_t kind, uint32_t operation, const char **name, uint64_t *length);

// Buffer tracing

enum rocprofiler_buffer_category_t { ROCPROFILER_BUFFER_CATEGORY_TRACING = 1 };
enum rocprofiler_buffer_policy_t { ROCPROFILER_BUFFER_POLICY_DISCARD = 1, ROCPROFILER_BUFFER_POLICY_LOSSLESS = 2 };

enum rocprofiler_buffer_tracing_kind_t {
  ROCPROFILER_BUFFER_TRACING_HSA_CORE_API = 1,
  ROCPROFILER_BUFFER_TRACING_HSA_AMD_EXT_API = 2,
  ROCPROFILER_BUFFER_TRACING_HSA_IMAGE_EXT_API = 3,
  ROCPROFILER_BUFFER_TRACING_HSA_FINALIZE_EXT_API = 4,
  ROCPROFILER_BUFFER_TRACING_HIP_RUNTIME_API = 5,
  ROCPROFILER_BUFFER_TRACING_HIP_COMPILER_API = 6,
  ROCPROFILER_BUFFER_TRACING_MARKER_CORE_API = 7,
  ROCPROFILER_BUFFER_TRACING_MEMORY_COPY = 10,
  ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH = 11,
};

struct rocprofiler_record_header_t {
  rocprofiler_buffer_category_t category;
  uint32_t kind;
  void *payload;
};

// Under 0.x this is correlation_id_t.
struct rocprofiler_async_correlation_id_t {
  uint64_t internal;
  rocprofiler_user_data_t external;
};

struct rocprofiler_buffer_tracing_kernel_dispatch_record_t {
  uint64_t size;
  rocprofiler_buffer_tracing_kind_t kind;
  uint32_t operation;
  rocprofiler_async_correlation_id_t correlation_id;
  uint64_t thread_id;
  uint64_t start_timestamp;
  uint64_t end_timestamp;
  rocprofiler_kernel_dispatch_info_t dispatch_info;
};

struct rocprofiler_buffer_tracing_memory_copy_record_t {
  uint64_t size;
  rocprofiler_buffer_tracing_kind_t kind;
  uint32_t operation;
  rocprofiler_async_correlation_id_t correlation_id;
  uint64_t thread_id;
  uint64_t start_timestamp;
  uint64_t end_timestamp;
  rocprofiler_agent_id_t dst_agent_id;
  rocprofiler_agent_id_t src_agent_id;
  uint64_t bytes;
  uint64_t dst_address;  // from 1.0
  uint64_t src_address;
};

// `drop_count` is a running total.
typedef void (*rocprofiler_buffer_tracing_cb_t)(
    rocprofiler_context_id_t context, rocprofiler_buffer_id_t buffer, rocprofiler_record_header_t **headers,
    size_t count, void *data, uint64_t drop_count);

typedef rocprofiler_status_t (*rocprofiler_create_buffer_fn)(
    rocprofiler_context_id_t context, size_t bytes, size_t watermark, rocprofiler_buffer_policy_t policy,
    rocprofiler_buffer_tracing_cb_t callback, void *data, rocprofiler_buffer_id_t *buffer);
typedef rocprofiler_status_t (*rocprofiler_flush_buffer_fn)(rocprofiler_buffer_id_t buffer);
typedef rocprofiler_status_t (*rocprofiler_configure_buffer_tracing_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_buffer_tracing_kind_t kind, const uint32_t *operations,
    size_t count, rocprofiler_buffer_id_t buffer);
typedef rocprofiler_status_t (*rocprofiler_query_buffer_tracing_kind_operation_name_fn)(
    rocprofiler_buffer_tracing_kind_t kind, uint32_t operation, const char **name, uint64_t *length);
typedef rocprofiler_status_t (*rocprofiler_create_callback_thread_fn)(rocprofiler_callback_thread_t *thread);
typedef rocprofiler_status_t (*rocprofiler_assign_callback_thread_fn)(
    rocprofiler_buffer_id_t buffer, rocprofiler_callback_thread_t thread);

// External correlation ids

enum rocprofiler_external_correlation_id_request_kind_t {
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_HSA_CORE_API = 1,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_HSA_AMD_EXT_API = 2,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_HIP_RUNTIME_API = 5,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY = 10,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH = 11,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_ALLOCATION = 15,  // from 0.6
};

// A result other than 0 selects the id that the thread pushed last.
typedef int (*rocprofiler_external_correlation_id_request_cb_t)(
    uint64_t thread_id, rocprofiler_context_id_t context, rocprofiler_external_correlation_id_request_kind_t kind,
    uint32_t operation, uint64_t internal_id, rocprofiler_user_data_t *external_id, void *data);

typedef rocprofiler_status_t (*rocprofiler_configure_external_correlation_id_request_service_fn)(
    rocprofiler_context_id_t context, const rocprofiler_external_correlation_id_request_kind_t *kinds, size_t count,
    rocprofiler_external_correlation_id_request_cb_t callback, void *data);
typedef rocprofiler_status_t (*rocprofiler_push_external_correlation_id_fn)(
    rocprofiler_context_id_t context, uint64_t thread_id, rocprofiler_user_data_t id);
typedef rocprofiler_status_t (*rocprofiler_pop_external_correlation_id_fn)(
    rocprofiler_context_id_t context, uint64_t thread_id, rocprofiler_user_data_t *id);

// What contains a correlation_id_t or a client_id_t, and so moved in 1.0 with no `size` to show it.
#define VERSIONED_TYPES                                                                                       \
  typedef void (*rocprofiler_client_finalize_t)(rocprofiler_client_id_t client);                              \
                                                                                                              \
  struct rocprofiler_callback_tracing_record_t {                                                              \
    rocprofiler_context_id_t context_id;                                                                      \
    uint64_t thread_id;                                                                                       \
    rocprofiler_correlation_id_t correlation_id;                                                              \
    rocprofiler_callback_tracing_kind_t kind;                                                                 \
    uint32_t operation;                                                                                       \
    rocprofiler_callback_phase_t phase;                                                                       \
    void *payload;                                                                                            \
  };                                                                                                          \
                                                                                                              \
  typedef void (*rocprofiler_callback_tracing_cb_t)(rocprofiler_callback_tracing_record_t record,             \
                                                    rocprofiler_user_data_t *user_data, void *data);          \
  typedef rocprofiler_status_t (*rocprofiler_configure_callback_tracing_service_fn)(                          \
      rocprofiler_context_id_t context, rocprofiler_callback_tracing_kind_t kind, const uint32_t *operations, \
      size_t count, rocprofiler_callback_tracing_cb_t callback, void *data);                                  \
  typedef rocprofiler_status_t (*rocprofiler_iterate_callback_tracing_kind_operation_args_fn)(                \
      rocprofiler_callback_tracing_record_t record, rocprofiler_callback_tracing_operation_args_cb_t callback, \
      int32_t max_dereferences, void *data);                                                                  \
                                                                                                              \
  /* HSA and marker calls have records of the same layout. */                                                 \
  struct rocprofiler_buffer_tracing_hip_api_record_t {                                                        \
    uint64_t size;                                                                                            \
    rocprofiler_buffer_tracing_kind_t kind;                                                                   \
    uint32_t operation;                                                                                       \
    rocprofiler_correlation_id_t correlation_id;                                                              \
    uint64_t start_timestamp;                                                                                 \
    uint64_t end_timestamp;                                                                                   \
    uint64_t thread_id;                                                                                       \
  };                                                                                                          \
                                                                                                              \
  struct rocprofiler_buffer_tracing_memory_allocation_record_t {                                              \
    uint64_t size;                                                                                            \
    rocprofiler_buffer_tracing_kind_t kind;                                                                   \
    uint32_t operation;                                                                                       \
    rocprofiler_correlation_id_t correlation_id;                                                              \
    uint64_t thread_id;                                                                                       \
    uint64_t start_timestamp;                                                                                 \
    uint64_t end_timestamp;                                                                                   \
    rocprofiler_agent_id_t agent_id;                                                                          \
    uint64_t address;                                                                                         \
    uint64_t allocation_size;                                                                                 \
  };

namespace v0 {
const uint32_t ROCPROFILER_BUFFER_TRACING_MEMORY_ALLOCATION = 17;  // from 0.6

struct rocprofiler_client_id_t {
  const char *name;
  uint32_t handle;
};

struct rocprofiler_correlation_id_t {
  uint64_t internal;
  rocprofiler_user_data_t external;
};

VERSIONED_TYPES
}  // namespace v0

namespace v1 {
const uint32_t ROCPROFILER_BUFFER_TRACING_MEMORY_ALLOCATION = 16;

struct rocprofiler_client_id_t {
  size_t size;
  const char *name;
  uint32_t handle;
};

struct rocprofiler_correlation_id_t {
  uint64_t internal;
  rocprofiler_user_data_t external;
  uint64_t ancestor;
};

VERSIONED_TYPES
}  // namespace v1
