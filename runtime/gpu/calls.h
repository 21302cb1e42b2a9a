/* All that the back ends use of the vendors' interfaces, so that building needs none of their
 * headers. tests/devices/declarations.c compares each line with those headers.
 *
 * A call is X(our name, its symbol, result, parameters), and a number is X(its name, value). The
 * includer defines the types. CUDA and HIP have calls that differ in name only: such a list takes
 * PICK, which is CUDA or HIP below. */
#pragma once

#define CUDA(cuda, hip) cuda
#define HIP(cuda, hip) hip

/* What a list expands to. */
#define AS_MEMBER(name, symbol, result, parameters)                                                \
    result(*name) parameters; // NOLINT(*-parentheses)
#define AS_SYMBOL(name, symbol, result, parameters) QUOTED(symbol),
#define QUOTED(symbol) #symbol
#define AS_CONSTANT(name, value) name = (value),

// clang-format off
#define DRIVER_CALLS(X, PICK) \
    X(init, PICK(cuInit, hipInit), driver_error, (unsigned)) \
    X(version, PICK(cuDriverGetVersion, hipDriverGetVersion), driver_error, (int *)) \
    X(count, PICK(cuDeviceGetCount, hipGetDeviceCount), driver_error, (int *)) \
    X(memory, PICK(cuMemGetInfo_v2, hipMemGetInfo), driver_error, (size_t *, size_t *)) \
    X(allocate, PICK(cuMemAlloc_v2, hipMalloc), driver_error, (driver_address *, size_t)) \
    X(release, PICK(cuMemFree_v2, hipFree), driver_error, (driver_address)) \
    X(ask_pointer, PICK(cuPointerGetAttribute, hipPointerGetAttribute), driver_error, \
      (void *, pointer_question, driver_address)) \
    X(fill, PICK(cuMemsetD8Async, hipMemsetD8Async), driver_error, \
      (driver_address, unsigned char, size_t, driver_stream)) \
    X(create_stream, PICK(cuStreamCreate, hipStreamCreateWithFlags), driver_error, \
      (driver_stream *, unsigned)) \
    X(destroy_stream, PICK(cuStreamDestroy_v2, hipStreamDestroy), driver_error, (driver_stream)) \
    X(wait, PICK(cuStreamSynchronize, hipStreamSynchronize), driver_error, (driver_stream)) \
    X(load, PICK(cuModuleLoadData, hipModuleLoadData), driver_error, \
      (driver_module *, const void *)) \
    X(unload, PICK(cuModuleUnload, hipModuleUnload), driver_error, (driver_module)) \
    X(find, PICK(cuModuleGetFunction, hipModuleGetFunction), driver_error, \
      (driver_function *, driver_module, const char *)) \
    X(create_event, PICK(cuEventCreate, hipEventCreateWithFlags), driver_error, \
      (driver_event *, unsigned)) \
    X(destroy_event, PICK(cuEventDestroy_v2, hipEventDestroy), driver_error, (driver_event)) \
    X(record, PICK(cuEventRecord, hipEventRecord), driver_error, (driver_event, driver_stream)) \
    X(elapsed, PICK(cuEventElapsedTime, hipEventElapsedTime), driver_error, \
      (float *, driver_event, driver_event)) \
    X(begin_capture, PICK(cuStreamBeginCapture_v2, hipStreamBeginCapture), driver_error, \
      (driver_stream, capture_mode)) \
    X(end_capture, PICK(cuStreamEndCapture, hipStreamEndCapture), driver_error, \
      (driver_stream, driver_graph *)) \
    X(instantiate, PICK(cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags), driver_error, \
      (driver_replay *, driver_graph, unsigned long long)) \
    X(replay, PICK(cuGraphLaunch, hipGraphLaunch), driver_error, (driver_replay, driver_stream)) \
    X(destroy_graph, PICK(cuGraphDestroy, hipGraphDestroy), driver_error, (driver_graph)) \
    X(destroy_replay, PICK(cuGraphExecDestroy, hipGraphExecDestroy), driver_error, (driver_replay))

/* X(our name, the vendor's, value) */
#define DRIVER_NUMBERS(X, PICK) \
    X(DRIVER_OUT_OF_MEMORY, PICK(CUDA_ERROR_OUT_OF_MEMORY, hipErrorOutOfMemory), 2) \
    X(DRIVER_NO_DEVICE, PICK(CUDA_ERROR_NO_DEVICE, hipErrorNoDevice), 100) \
    X(DRIVER_DEVICE_POINTER, \
      PICK(CU_POINTER_ATTRIBUTE_DEVICE_POINTER, HIP_POINTER_ATTRIBUTE_DEVICE_POINTER), 3) \
    X(DRIVER_CAPTURE_THIS_THREAD, \
      PICK(CU_STREAM_CAPTURE_MODE_THREAD_LOCAL, hipStreamCaptureModeThreadLocal), 1)

#define CUDA_CALLS(X) \
    X(explain, cuGetErrorString, driver_error, (driver_error, const char **)) \
    X(device, cuDeviceGet, driver_error, (int *, int)) \
    X(name, cuDeviceGetName, driver_error, (char *, int, int)) \
    X(ask_device, cuDeviceGetAttribute, driver_error, (int *, device_question, int)) \
    X(retain, cuDevicePrimaryCtxRetain, driver_error, (cuda_context *, int)) \
    X(let_go, cuDevicePrimaryCtxRelease_v2, driver_error, (int)) \
    X(push, cuCtxPushCurrent_v2, driver_error, (cuda_context)) \
    X(pop, cuCtxPopCurrent_v2, driver_error, (cuda_context *)) \
    X(copy, cuMemcpyAsync, driver_error, (driver_address, driver_address, size_t, driver_stream)) \
    X(set_function, cuFuncSetAttribute, driver_error, (driver_function, function_setting, int)) \
    X(launch, cuLaunchKernelEx, driver_error, \
      (const cuda_launch *, driver_function, void **, void **)) \
    X(upload, cuGraphUpload, driver_error, (driver_replay, driver_stream))

#define CUDA_NUMBERS(X) \
    X(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 16) \
    X(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, 38) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 75) \
    X(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 76) \
    X(CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, 8) \
    X(CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, 6)

#define HIP_CALLS(X) \
    X(explain, hipGetErrorString, const char *, (driver_error)) \
    X(describe, hipGetDeviceProperties, driver_error, (hip_properties *, int)) \
    X(current, hipGetDevice, driver_error, (int *)) \
    X(select, hipSetDevice, driver_error, (int)) \
    X(copy, hipMemcpyAsync, driver_error, \
      (void *, const void *, size_t, copy_direction, driver_stream)) \
    X(launch, hipModuleLaunchKernel, driver_error, \
      (driver_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
       driver_stream, void **, void **))

#define HIP_NUMBERS(X) X(hipMemcpyDefault, 4)

#define COMPILER_CALLS(X, PICK) \
    X(version, PICK(nvrtcVersion, hiprtcVersion), compiler_error, (int *, int *)) \
    X(explain, PICK(nvrtcGetErrorString, hiprtcGetErrorString), const char *, (compiler_error)) \
    X(create, PICK(nvrtcCreateProgram, hiprtcCreateProgram), compiler_error, \
      (compiler_program *, const char *, const char *, int, compiler_texts, compiler_texts)) \
    X(destroy, PICK(nvrtcDestroyProgram, hiprtcDestroyProgram), compiler_error, \
      (compiler_program *)) \
    X(compile, PICK(nvrtcCompileProgram, hiprtcCompileProgram), compiler_error, \
      (compiler_program, int, compiler_texts)) \
    X(log_size, PICK(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize), compiler_error, \
      (compiler_program, size_t *)) \
    X(log, PICK(nvrtcGetProgramLog, hiprtcGetProgramLog), compiler_error, \
      (compiler_program, char *)) \
    X(code_size, PICK(nvrtcGetCUBINSize, hiprtcGetCodeSize), compiler_error, \
      (compiler_program, size_t *)) \
    X(code, PICK(nvrtcGetCUBIN, hiprtcGetCode), compiler_error, (compiler_program, char *))

#define OCLOC_CALLS(X) \
    X(invoke, oclocInvoke, int, \
      (unsigned, const char **, uint32_t, const uint8_t **, const uint64_t *, const char **, \
       uint32_t, const uint8_t **, const uint64_t *, const char **, \
       uint32_t *, uint8_t ***, uint64_t **, char ***)) \
    X(release, oclocFreeOutput, int, (uint32_t *, uint8_t ***, uint64_t **, char ***))

#define OPENCL_CALLS(X) \
    X(platforms, clGetPlatformIDs, int32_t, (uint32_t, cl_platform_id *, uint32_t *)) \
    X(devices, clGetDeviceIDs, int32_t, \
      (cl_platform_id, uint64_t, uint32_t, cl_device_id *, uint32_t *)) \
    X(ask_device, clGetDeviceInfo, int32_t, (cl_device_id, uint32_t, size_t, void *, size_t *)) \
    X(create_context, clCreateContext, cl_context, \
      (const intptr_t *, uint32_t, const cl_device_id *, \
       void (*)(const char *, const void *, size_t, void *), void *, int32_t *)) \
    X(release_context, clReleaseContext, int32_t, (cl_context)) \
    X(create_queue, clCreateCommandQueueWithProperties, cl_command_queue, \
      (cl_context, cl_device_id, const uint64_t *, int32_t *)) \
    X(ask_queue, clGetCommandQueueInfo, int32_t, \
      (cl_command_queue, uint32_t, size_t, void *, size_t *)) \
    X(release_queue, clReleaseCommandQueue, int32_t, (cl_command_queue)) \
    X(finish, clFinish, int32_t, (cl_command_queue)) \
    X(allocate, clSVMAlloc, void *, (cl_context, uint64_t, size_t, uint32_t)) \
    X(release, clSVMFree, void, (cl_context, void *)) \
    X(copy, clEnqueueSVMMemcpy, int32_t, \
      (cl_command_queue, uint32_t, void *, const void *, size_t, uint32_t, const cl_event *, \
       cl_event *)) \
    X(fill, clEnqueueSVMMemFill, int32_t, \
      (cl_command_queue, void *, const void *, size_t, size_t, uint32_t, const cl_event *, \
       cl_event *)) \
    X(from_source, clCreateProgramWithSource, cl_program, \
      (cl_context, uint32_t, const char **, const size_t *, int32_t *)) \
    X(from_binary, clCreateProgramWithBinary, cl_program, \
      (cl_context, uint32_t, const cl_device_id *, const size_t *, const unsigned char **, \
       int32_t *, int32_t *)) \
    X(build, clBuildProgram, int32_t, \
      (cl_program, uint32_t, const cl_device_id *, const char *, void (*)(cl_program, void *), \
       void *)) \
    X(ask_build, clGetProgramBuildInfo, int32_t, \
      (cl_program, cl_device_id, uint32_t, size_t, void *, size_t *)) \
    X(ask_program, clGetProgramInfo, int32_t, (cl_program, uint32_t, size_t, void *, size_t *)) \
    X(release_program, clReleaseProgram, int32_t, (cl_program)) \
    X(create_kernel, clCreateKernel, cl_kernel, (cl_program, const char *, int32_t *)) \
    X(release_kernel, clReleaseKernel, int32_t, (cl_kernel)) \
    X(set_value, clSetKernelArg, int32_t, (cl_kernel, uint32_t, size_t, const void *)) \
    X(set_pointer, clSetKernelArgSVMPointer, int32_t, (cl_kernel, uint32_t, const void *)) \
    X(set_facts, clSetKernelExecInfo, int32_t, (cl_kernel, uint32_t, size_t, const void *)) \
    X(launch, clEnqueueNDRangeKernel, int32_t, \
      (cl_command_queue, cl_kernel, uint32_t, const size_t *, const size_t *, const size_t *, \
       uint32_t, const cl_event *, cl_event *)) \
    X(mark, clEnqueueMarkerWithWaitList, int32_t, \
      (cl_command_queue, uint32_t, const cl_event *, cl_event *)) \
    X(ask_event, clGetEventProfilingInfo, int32_t, (cl_event, uint32_t, size_t, void *, size_t *)) \
    X(release_event, clReleaseEvent, int32_t, (cl_event))

#define OPENCL_NUMBERS(X) \
    X(CL_MEM_OBJECT_ALLOCATION_FAILURE, -4) \
    X(CL_OUT_OF_HOST_MEMORY, -6) \
    X(CL_DEVICE_TYPE_CPU, 2) \
    X(CL_DEVICE_TYPE_GPU, 4) \
    X(CL_DEVICE_TYPE_ACCELERATOR, 8) \
    X(CL_DEVICE_MAX_COMPUTE_UNITS, 0x1002) \
    X(CL_DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010) \
    X(CL_DEVICE_GLOBAL_MEM_CACHE_SIZE, 0x101e) \
    X(CL_DEVICE_GLOBAL_MEM_SIZE, 0x101f) \
    X(CL_DEVICE_NAME, 0x102b) \
    X(CL_DRIVER_VERSION, 0x102d) \
    X(CL_DEVICE_EXTENSIONS, 0x1030) \
    X(CL_DEVICE_SVM_CAPABILITIES, 0x1053) \
    X(CL_DEVICE_SUB_GROUP_SIZES_INTEL, 0x4108) \
    X(CL_DEVICE_SVM_COARSE_GRAIN_BUFFER, 1) \
    X(CL_QUEUE_CONTEXT, 0x1090) \
    X(CL_QUEUE_DEVICE, 0x1091) \
    X(CL_QUEUE_PROPERTIES, 0x1093) \
    X(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) \
    X(CL_QUEUE_PROFILING_ENABLE, 2) \
    X(CL_MEM_READ_WRITE, 1) \
    X(CL_PROGRAM_BINARY_SIZES, 0x1165) \
    X(CL_PROGRAM_BINARIES, 0x1166) \
    X(CL_PROGRAM_BUILD_LOG, 0x1183) \
    X(CL_KERNEL_EXEC_INFO_SVM_PTRS, 0x11b6) \
    X(CL_PROFILING_COMMAND_END, 0x1283)
// clang-format on

/* CUlaunchAttribute, for one whose value is an int, and CUlaunchConfig. */
typedef struct {
    int id;
    _Alignas(8) int value;
    char rest[60];
} launch_attribute;

typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    launch_attribute *attributes;
    unsigned attribute_count;
} launch_config;

/* hipDeviceProp_t as the symbol without a revision in its name fills it, with room to spare. */
typedef struct {
    char name[256];
    size_t memory_bytes, shared_bytes;
    int unused[16];
    int processors, cache_bytes;
    int more_unused[13];
    char architecture[256];
    char rest[1396];
} device_properties;
