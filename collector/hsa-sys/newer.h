// The parts of ROCr's ABI that are newer than the pinned headers. tests/layout.rs compares them
// with $ROCM_PATH/include. Where the vendor has a union, this has the one arm that a tracer reads.
#pragma once

#include <hsa/hsa_api_trace.h>

// AmdExtTable step 0x10, extension interface 1.26.
const uint16_t HSA_AMD_QUEUE_CREATE_DESC_VERSION = 1;
const uint16_t HSA_AMD_QUEUE_CREATE_SYSTEM_MEM = 0;
const uint16_t HSA_AMD_QUEUE_CREATE_DEVICE_MEM_RING_BUF = 1;
const uint16_t HSA_AMD_QUEUE_CREATE_DEVICE_MEM_QUEUE_DESCRIPTOR = 2;
const uint8_t HSA_AMD_QUEUE_ENGINE_COMPUTE = 0;
const uint8_t HSA_AMD_QUEUE_ENGINE_SDMA = 1;

struct hsa_amd_compute_queue_params_t {
  const uint32_t *cu_mask;
  hsa_queue_type32_t type;
  uint32_t private_segment_size;
  uint32_t cu_mask_count;  // in bits
  uint32_t reserved[3];
};

struct hsa_amd_queue_create_desc_t {
  uint16_t version;
  uint16_t flags;
  uint8_t engine_type;
  uint8_t reserved_header[3];
  uint32_t queue_size_bytes;
  hsa_amd_queue_priority_t priority;
  void (*callback)(hsa_status_t status, hsa_queue_t *source, void *data);
  void *callback_data;
  hsa_queue_t *queue;
  hsa_amd_compute_queue_params_t compute;
  uint32_t traffic_class;
  uint8_t reserved[20];
};

// A vendor packet. Its grid is counted in clusters of workgroups.
const uint8_t HSA_AMD_PACKET_TYPE_EXT_KERNEL_DISPATCH = 3;

struct hsa_amd_ext_kernel_dispatch_packet_t {
  uint16_t header;
  uint8_t amd_format;
  uint8_t setup;
  uint16_t workgroup_size_x, workgroup_size_y, workgroup_size_z;
  uint16_t reserved0;
  uint32_t cluster_count_x;
  uint16_t cluster_count_y, cluster_count_z;
  uint8_t cluster_size_x, cluster_size_y, cluster_size_z;
  uint8_t perf_hint;
  uint32_t private_segment_size;
  uint32_t group_segment_size;
  uint64_t kernel_object;
  void *kernarg_address;
  hsa_signal_t dep_signal;
  hsa_signal_t completion_signal;
};

// Extension interface 1.17.
const uint16_t HSA_AMD_MEMORY_COPY_OP_VERSION = 1;
const uint16_t HSA_AMD_MEMORY_COPY_OP_LINEAR = 0;
const uint16_t HSA_AMD_MEMORY_COPY_OP_LINEAR_BROADCAST = 1;
const uint16_t HSA_AMD_MEMORY_COPY_OP_LINEAR_SWAP = 2;
const uint16_t HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRC = 3;
const uint16_t HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_DST = 4;
const uint16_t HSA_AMD_MEMORY_COPY_OP_LINEAR_INDIRECT_SRCDST = 5;

// With num_entries above 0, dst and dst_agent point to arrays of that length. So do src and size,
// except in a broadcast.
struct hsa_amd_memory_copy_op_t {
  uint16_t version;
  uint16_t type;
  uint16_t num_entries;
  uint16_t traffic_class;
  hsa_signal_t completion_signal;
  void *src;
  hsa_agent_t src_agent;
  hsa_agent_t dst_agent;
  void *dst;
  size_t size;
  size_t dst_size;
  uint64_t unread[8];
};

// AmdExtTable as it has grown. A slot exists only if it ends within version.minor_id bytes.
struct NewerAmdExtTable {
  AmdExtTable base;
  void *unread0[5];
  hsa_status_t (*hsa_amd_counted_queue_acquire_fn)(
      hsa_agent_t agent, hsa_queue_type_t type, hsa_amd_queue_priority_t priority,
      void (*callback)(hsa_status_t status, hsa_queue_t *source, void *data), void *data,
      uint64_t flags, hsa_queue_t **queue);
  hsa_status_t (*hsa_amd_counted_queue_release_fn)(hsa_queue_t *queue);
  hsa_status_t (*hsa_amd_memory_async_batch_copy_fn)(const hsa_amd_memory_copy_op_t *ops,
                                                     uint32_t num_ops, uint32_t num_dep_signals,
                                                     const hsa_signal_t *dep_signals);
  void *unread1[7];
  hsa_status_t (*hsa_amd_queue_create_fn)(hsa_agent_t agent, hsa_amd_queue_create_desc_t *descs,
                                          uint32_t num_descs);
};
