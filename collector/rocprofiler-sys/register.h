// How a runtime hands its function tables to rocprofiler-register, and register hands them to the sdk.
// The conventions are those of sdk.h.
#pragma once

#include <stdint.h>

enum rocprofiler_register_error_code_t {
  ROCP_REG_SUCCESS = 0,  // ROCr then loads no HSA tool
  ROCP_REG_NO_TOOLS = 1,
  ROCP_REG_ROCPROFILER_ERROR = 6,
};

// The spelling is the vendor's.
struct rocprofiler_register_library_indentifier_t { uint64_t handle; };

// A function in the calling runtime that gives its `version`. A caller may pass null.
typedef uint32_t (*rocprofiler_register_import_func_t)(void);

// `name` is "hip_compiler", "hip", "hsa", "roctx" and so on. `version` is 10000 major + 100 minor + patch.
typedef rocprofiler_register_error_code_t (*rocprofiler_register_library_api_table_fn)(
    const char *name, rocprofiler_register_import_func_t import, uint32_t version, void **tables, uint64_t count,
    rocprofiler_register_library_indentifier_t *id);

// The sdk exports this, and no header declares it. `instance` counts the earlier calls with this name.
typedef int (*rocprofiler_set_api_table_fn)(
    const char *name, uint64_t version, uint64_t instance, void **tables, uint64_t count);
