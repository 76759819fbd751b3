// HIP's tracer hook, which no installed header of HIP declares. The conventions are those of sdk.h.
#pragma once

#include <stdint.h>

enum activity_domain_t { ACTIVITY_DOMAIN_HIP_OPS = 2, ACTIVITY_DOMAIN_HIP_API = 3 };

// Returning 0 accepts the event. For HIP_API, `data` is a hip_api_trace_data_t that is not initialised:
// a hook that accepts must set the correlation id and both functions.
typedef int (*hip_tracer_callback_t)(activity_domain_t domain, uint32_t operation, void *data);
typedef void (*hipRegisterTracerCallback_fn)(hip_tracer_callback_t callback);
// Gives "unknown" for an id that this HIP lacks.
typedef const char *(*hipApiName_fn)(uint32_t operation);

// `args` is as long as the call with the most arguments, so its size holds only for the releases checked.
struct hip_api_data_t {
  uint64_t correlation_id;
  uint32_t phase;
  uint64_t args[187];
  uint64_t *phase_data;
};

struct hip_api_trace_data_t {
  hip_api_data_t api_data;
  // These two are the hook's to use.
  uint64_t phase_enter_timestamp;
  uint64_t phase_data;
  // Either may be null, but `args` is filled only for a `phase_enter`.
  void (*phase_enter)(uint32_t operation, hip_api_trace_data_t *data);
  void (*phase_exit)(uint32_t operation, hip_api_trace_data_t *data);
};
