// The ABI of rocprofiler-sdk's counters, PC samples, thread trace and SPM, by the rules of sdk.h.
//
// Names are those of 1.x. A function that 0.x calls otherwise has the same type there. A field called
// bits_OFFSET is where the vendor has bit fields.
#pragma once

#include "sdk.h"

const uint32_t ROCPROFILER_BUFFER_CATEGORY_PC_SAMPLING = 2;
const uint32_t ROCPROFILER_BUFFER_CATEGORY_COUNTERS = 3;

// Counters

const uint32_t ROCPROFILER_COUNTER_INFO_VERSION_0 = 1;
const uint32_t ROCPROFILER_COUNTER_RECORD_VALUE = 2;

struct rocprofiler_counter_id_t { uint64_t handle; };
struct rocprofiler_counter_config_id_t { uint64_t handle; };

struct rocprofiler_counter_info_v0_t {
  rocprofiler_counter_id_t id;
  const char *name;
  const char *description;
  const char *block;
  const char *expression;
  uint64_t bits_40;
};

struct rocprofiler_counter_record_dimension_info_t {
  const char *name;
  size_t instance_size;
  uint64_t id;
};

// Before 0.6 it ends before `agent_id`.
struct rocprofiler_counter_record_t {
  uint64_t id;
  double counter_value;
  uint64_t dispatch_id;
  rocprofiler_user_data_t user_data;
  rocprofiler_agent_id_t agent_id;
};

typedef rocprofiler_status_t (*rocprofiler_available_counters_cb_t)(
    rocprofiler_agent_id_t agent, rocprofiler_counter_id_t *counters, size_t count, void *data);
typedef rocprofiler_status_t (*rocprofiler_iterate_agent_supported_counters_fn)(
    rocprofiler_agent_id_t agent, rocprofiler_available_counters_cb_t callback, void *data);
typedef rocprofiler_status_t (*rocprofiler_query_counter_info_fn)(
    rocprofiler_counter_id_t counter, uint32_t version, void *info);
typedef rocprofiler_status_t (*rocprofiler_available_dimensions_cb_t)(
    rocprofiler_counter_id_t counter, const rocprofiler_counter_record_dimension_info_t *dimensions, size_t count,
    void *data);
typedef rocprofiler_status_t (*rocprofiler_iterate_counter_dimensions_fn)(
    rocprofiler_counter_id_t counter, rocprofiler_available_dimensions_cb_t callback, void *data);
typedef rocprofiler_status_t (*rocprofiler_query_record_counter_id_fn)(uint64_t instance, rocprofiler_counter_id_t *counter);
typedef rocprofiler_status_t (*rocprofiler_query_record_dimension_position_fn)(
    uint64_t instance, uint64_t dimension, size_t *position);
typedef rocprofiler_status_t (*rocprofiler_create_counter_config_fn)(
    rocprofiler_agent_id_t agent, rocprofiler_counter_id_t *counters, size_t count,
    rocprofiler_counter_config_id_t *config);
typedef rocprofiler_status_t (*rocprofiler_destroy_counter_config_fn)(rocprofiler_counter_config_id_t config);

// Passed by value, and so at its shortest here. Nothing of it is read.
struct rocprofiler_profile_counting_dispatch_data_t {
  uint64_t size;
  uint64_t unused_8[18];
};

typedef void (*rocprofiler_profile_counting_dispatch_callback_t)(
    rocprofiler_profile_counting_dispatch_data_t dispatch, rocprofiler_counter_config_id_t *config,
    rocprofiler_user_data_t *user_data, void *data);
typedef void (*counting_record_callback_t)(
    rocprofiler_profile_counting_dispatch_data_t dispatch, rocprofiler_counter_record_t *records, size_t count,
    rocprofiler_user_data_t user_data, void *data);
typedef rocprofiler_status_t (*rocprofiler_configure_callback_dispatch_counting_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_profile_counting_dispatch_callback_t on_dispatch, void *dispatch_data,
    counting_record_callback_t on_records, void *record_data);

typedef rocprofiler_status_t (*rocprofiler_device_counting_agent_cb_t)(
    rocprofiler_context_id_t context, rocprofiler_counter_config_id_t config);
typedef void (*rocprofiler_device_counting_service_cb_t)(
    rocprofiler_context_id_t context, rocprofiler_agent_id_t agent, rocprofiler_device_counting_agent_cb_t set_config,
    void *data);
typedef rocprofiler_status_t (*rocprofiler_configure_device_counting_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_buffer_id_t buffer, rocprofiler_agent_id_t agent,
    rocprofiler_device_counting_service_cb_t callback, void *data);
// Before 0.6 it lacks the last two, which do no harm.
typedef rocprofiler_status_t (*rocprofiler_sample_device_counting_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_user_data_t user_data, uint32_t flags,
    rocprofiler_counter_record_t *records, size_t *count);

// PC samples, from 0.6

const uint32_t ROCPROFILER_PC_SAMPLING_METHOD_STOCHASTIC = 1;
const uint32_t ROCPROFILER_PC_SAMPLING_METHOD_HOST_TRAP = 2;
const uint32_t ROCPROFILER_PC_SAMPLING_UNIT_CYCLES = 2;
const uint32_t ROCPROFILER_PC_SAMPLING_UNIT_TIME = 3;  // microseconds
const uint64_t ROCPROFILER_PC_SAMPLING_CONFIGURATION_FLAGS_INTERVAL_POW2 = 1;

struct rocprofiler_pc_sampling_configuration_t {
  uint64_t size;
  uint32_t method;
  uint32_t unit;
  size_t min_interval;
  size_t max_interval;
  uint64_t flags;
};

struct rocprofiler_pc_t {
  uint64_t code_object_id;
  uint64_t code_object_offset;
};

// Bits 24 to 28 of `hw_id` are the shader engine.
struct rocprofiler_pc_sampling_record_host_trap_v0_t {
  uint64_t size;
  uint64_t hw_id;
  rocprofiler_pc_t pc;
  uint64_t exec_mask;
  uint64_t timestamp;
  uint64_t dispatch_id;
};

typedef rocprofiler_status_t (*rocprofiler_available_pc_sampling_configurations_cb_t)(
    const rocprofiler_pc_sampling_configuration_t *configurations, size_t count, void *data);
typedef rocprofiler_status_t (*rocprofiler_query_pc_sampling_agent_configurations_fn)(
    rocprofiler_agent_id_t agent, rocprofiler_available_pc_sampling_configurations_cb_t callback, void *data);
typedef rocprofiler_status_t (*rocprofiler_configure_pc_sampling_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_agent_id_t agent, uint32_t method, uint32_t unit, uint64_t interval,
    rocprofiler_buffer_id_t buffer, int flags);

namespace v0 {
const uint32_t ROCPROFILER_PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE = 1;
}

namespace v1 {
const uint32_t ROCPROFILER_PC_SAMPLING_RECORD_INVALID_SAMPLE = 1;
const uint32_t ROCPROFILER_PC_SAMPLING_RECORD_HOST_TRAP_V0_SAMPLE = 2;
const uint32_t ROCPROFILER_PC_SAMPLING_RECORD_STOCHASTIC_V0_SAMPLE = 3;

struct rocprofiler_pc_sampling_record_stochastic_v0_t {
  uint64_t size;
  uint8_t unused_8[2];
  uint8_t bits_10;  // 0: issued; 1 to 5: the type of instruction
  uint64_t hw_id;
  rocprofiler_pc_t pc;
  uint64_t exec_mask;
  uint32_t unused_48[4];
  uint64_t timestamp;
  uint64_t dispatch_id;
  uint64_t unused_80[2];
  uint32_t snapshot;  // bits 0 to 3: why it was not issued
};
}  // namespace v1

typedef const char *(*rocprofiler_get_pc_sampling_instruction_type_name_fn)(uint32_t type);
typedef const char *(*rocprofiler_get_pc_sampling_instruction_not_issued_reason_name_fn)(uint32_t reason);

// Thread trace, from 1.0

const uint32_t ROCPROFILER_THREAD_TRACE_PARAMETER_TARGET_CU = 0;
const uint32_t ROCPROFILER_THREAD_TRACE_PARAMETER_SHADER_ENGINE_MASK = 1;
const uint32_t ROCPROFILER_THREAD_TRACE_PARAMETER_BUFFER_SIZE = 2;
const uint32_t ROCPROFILER_THREAD_TRACE_PARAMETER_SIMD_SELECT = 3;
const uint32_t ROCPROFILER_THREAD_TRACE_PARAMETER_PERFCOUNTERS_CTRL = 4;
const uint32_t ROCPROFILER_THREAD_TRACE_PARAMETER_PERFCOUNTER = 5;
const uint32_t ROCPROFILER_THREAD_TRACE_CONTROL_NONE = 0;
const uint32_t ROCPROFILER_THREAD_TRACE_CONTROL_START_AND_STOP = 3;

struct rocprofiler_thread_trace_parameter_t {
  uint32_t type;
  uint64_t value;    // or a counter's id
  uint64_t bits_16;  // that counter's SIMDs, in the lowest 4
};

// What later releases of 1.x pass to the data callback.
struct rocprofiler_thread_trace_shader_data_t {
  uint64_t size;
  void *data;
  uint64_t data_size;
  int64_t shader_engine_id;
  uint64_t chunk_index;
  uint64_t read_offset;
  rocprofiler_agent_id_t agent;
  uint32_t flags;
};

struct async_correlation_t { uint64_t unused_0[2]; };

typedef uint32_t (*rocprofiler_thread_trace_dispatch_callback_t)(
    rocprofiler_agent_id_t agent, rocprofiler_queue_id_t queue, async_correlation_t correlation, uint64_t kernel_id,
    uint64_t dispatch_id, void *data, rocprofiler_user_data_t *user_data);
// The type of `on_data` changed within 1.x.
typedef rocprofiler_status_t (*rocprofiler_configure_dispatch_thread_trace_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_agent_id_t agent, rocprofiler_thread_trace_parameter_t *parameters,
    size_t count, rocprofiler_thread_trace_dispatch_callback_t on_dispatch, const void *on_data, void *data);

// SPM, in the form that has rocprofiler_spm_query_agent_configurations

const uint32_t ROCPROFILER_SPM_PARAMETER_TYPE_SAMPLE_INTERVAL_SCLK_CYCLES = 1;
const uint32_t ROCPROFILER_SPM_RECORD_FLAG_DATA_LOSS = 2;

struct rocprofiler_spm_available_configuration_t {
  uint64_t size;
  uint32_t type;
  uint64_t interval[2];  // the least and the most
};

struct rocprofiler_spm_parameters_t {
  uint64_t size;
  uint32_t type;
  uint64_t value;
};

struct rocprofiler_spm_counter_record_t {
  uint64_t size;
  uint64_t dispatch_id;
  uint64_t id;
  rocprofiler_agent_id_t agent_id;
  uint64_t timestamp;
  double value;
};

typedef rocprofiler_status_t (*rocprofiler_spm_available_configurations_cb_t)(
    const rocprofiler_spm_available_configuration_t **configurations, size_t count, void *data);
typedef rocprofiler_status_t (*rocprofiler_spm_query_agent_configurations_fn)(
    rocprofiler_agent_id_t agent, rocprofiler_spm_available_configurations_cb_t callback, void *data);
typedef rocprofiler_status_t (*rocprofiler_spm_create_counter_config_fn)(
    rocprofiler_agent_id_t agent, rocprofiler_counter_id_t *counters, size_t count,
    rocprofiler_spm_parameters_t **parameters, size_t parameter_count, rocprofiler_counter_config_id_t *config);
typedef void (*rocprofiler_spm_dispatch_counting_service_cb_t)(
    const void *dispatch, rocprofiler_counter_config_id_t *config, rocprofiler_user_data_t *user_data, void *data);
typedef void (*rocprofiler_spm_dispatch_counting_record_cb_t)(
    const void *dispatch, const rocprofiler_spm_counter_record_t **records, size_t count, uint32_t flags,
    rocprofiler_user_data_t user_data, void *data);
typedef rocprofiler_status_t (*rocprofiler_spm_configure_callback_dispatch_service_fn)(
    rocprofiler_context_id_t context, rocprofiler_spm_dispatch_counting_service_cb_t on_dispatch, void *dispatch_data,
    rocprofiler_spm_dispatch_counting_record_cb_t on_records, void *record_data);
