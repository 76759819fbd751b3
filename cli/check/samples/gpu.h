// What lets one source serve CUDA and HIP, and the lines by which a sample tells the check what it did.
#pragma once

#include <dlfcn.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define ON_CUDA(conditions) ""
#define ALLOCATE_PINNED hipHostMalloc
#define INSTANTIATE(executable, graph) hipGraphInstantiate(executable, graph, nullptr, nullptr, 0)
#else
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define ON_CUDA(conditions) conditions
#define ALLOCATE_PINNED cudaMallocHost
#define INSTANTIATE(executable, graph) cudaGraphInstantiateWithFlags(executable, graph, 0)
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define HAS_NVTX
#endif
#endif

#define MUST(call) must(call, #call)
#define DO(name, ...) must(GPU(name)(__VA_ARGS__), #name)

inline void must(GPU(Error_t) error, const char *call) {
  if (error == GPU(Success)) return;
  fprintf(stderr, "error: %s: %s\n", call, GPU(GetErrorString)(error));
  exit(1);
}

// One whole line, from any thread, and out before any crash. ../run.rs has the forms.
__attribute__((format(printf, 1, 2))) inline void say(const char *format, ...) {
  char line[512];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  puts(line);
  fflush(stdout);
}

inline long now_ns(clockid_t clock = CLOCK_REALTIME) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000L + now.tv_nsec;
}

inline long thread_id() { return syscall(SYS_gettid); }

#if defined(__HIP__)
// Found as a program that links roctx would find them. Without that library, the collector's own remain.
template <class Result, class... Arguments> Result roctx(const char *name, Arguments... arguments) {
  static void *library =
      dlopen("librocprofiler-sdk-roctx.so", RTLD_NOW | RTLD_GLOBAL) ?: dlopen("libroctx64.so", RTLD_NOW | RTLD_GLOBAL);
  (void)library;
  auto function = (Result(*)(Arguments...))dlsym(RTLD_DEFAULT, name);
  return function ? function(arguments...) : Result();
}
#define IN_RANGE(conditions) conditions
inline void push(const char *name) { roctx<int>("roctxRangePushA", name); }
inline void pop() { roctx<int>("roctxRangePop"); }
inline void mark(const char *name) { roctx<void>("roctxMarkA", name); }
inline uint64_t start_range(const char *name) { return roctx<uint64_t>("roctxRangeStartA", name); }
inline void end_range(uint64_t id) { roctx<void>("roctxRangeStop", id); }
#elif defined(HAS_NVTX)
#define IN_RANGE(conditions) conditions
inline void push(const char *name) { nvtxRangePushA(name); }
inline void pop() { nvtxRangePop(); }
inline void mark(const char *name) { nvtxMarkA(name); }
inline uint64_t start_range(const char *name) { return nvtxRangeStartA(name); }
inline void end_range(uint64_t id) { nvtxRangeEnd(id); }
#else
#define NO_MARKERS
#define IN_RANGE(conditions) ""
inline void push(const char *) {}
inline void pop() {}
#endif

inline GPU(Stream_t) new_stream() {
  // With no GPU visible this gives an error, where HIP 5 would crash in the next call.
  int devices;
  DO(GetDeviceCount, &devices);
  GPU(Stream_t) stream;
  DO(StreamCreateWithFlags, &stream, GPU(StreamNonBlocking));
  return stream;
}

inline GPU(Event_t) new_event() {
  GPU(Event_t) event;
  DO(EventCreate, &event);
  return event;
}

inline void *device_memory(size_t bytes) {
  void *memory;
  DO(Malloc, &memory, bytes);
  return memory;
}

inline void finish(GPU(Stream_t) stream) {
  MUST(GPU(GetLastError)());
  DO(StreamSynchronize, stream);
}

// The graph of what `body` puts in the stream.
template <class Body> GPU(GraphExec_t) capture(GPU(Stream_t) stream, Body body) {
  GPU(Graph_t) graph;
  GPU(GraphExec_t) executable;
  DO(StreamBeginCapture, stream, GPU(StreamCaptureModeGlobal));
  body();
  DO(StreamEndCapture, stream, &graph);
  MUST(INSTANTIATE(&executable, graph));
  return executable;
}
