/* Our declarations of the vendors' interfaces against the vendors' own. If this compiles, they
 * agree. The build defines FOR_CUDA, FOR_HIP or FOR_OPENCL. */
#include <stddef.h>
#include <stdint.h>

#if defined FOR_CUDA
#include <cuda.h>
#include <nvrtc.h>
#elif defined FOR_HIP
#define __HIP_PLATFORM_AMD__ // NOLINT(*-reserved-identifier,cert-dcl*)
#include <hip/hip_runtime_api.h>
#include <hip/hiprtc.h>
#else
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <CL/cl_ext.h>
#endif

#include "runtime/gpu/calls.h"

#define SAME_CALL(name, symbol, result, parameters)                                                \
    _Static_assert(__builtin_types_compatible_p(__typeof__(symbol), result parameters), #name);
#define SAME_NUMBER(name, value) _Static_assert((name) == (value), #name);
#define SAME_NAMED_NUMBER(ours, name, value) SAME_NUMBER(name, value)
#define SAME_PLACE(ours, our_member, theirs, their_member)                                         \
    _Static_assert(offsetof(ours, our_member) == offsetof(theirs, their_member), #our_member);
/* The back ends declare every enumeration as an int, and every handle as a pointer. */
#define AN_INT(theirs, ours)                                                                       \
    typedef theirs ours;                                                                           \
    _Static_assert(sizeof(ours) == sizeof(int), #ours);
#define A_POINTER(theirs, ours)                                                                    \
    typedef theirs ours;                                                                           \
    _Static_assert(sizeof(ours) == sizeof(void *), #ours);

// clang-format off
#if defined FOR_CUDA || defined FOR_HIP
#ifdef FOR_CUDA
#define PICK CUDA
#else
#define PICK HIP
#endif
AN_INT(PICK(CUresult, hipError_t), driver_error)
AN_INT(PICK(CUpointer_attribute, hipPointer_attribute), pointer_question)
AN_INT(PICK(CUstreamCaptureMode, hipStreamCaptureMode), capture_mode)
AN_INT(PICK(nvrtcResult, hiprtcResult), compiler_error)
A_POINTER(PICK(CUdeviceptr, hipDeviceptr_t), driver_address)
A_POINTER(PICK(CUstream, hipStream_t), driver_stream)
A_POINTER(PICK(CUmodule, hipModule_t), driver_module)
A_POINTER(PICK(CUfunction, hipFunction_t), driver_function)
A_POINTER(PICK(CUevent, hipEvent_t), driver_event)
A_POINTER(PICK(CUgraph, hipGraph_t), driver_graph)
A_POINTER(PICK(CUgraphExec, hipGraphExec_t), driver_replay)
A_POINTER(PICK(nvrtcProgram, hiprtcProgram), compiler_program)
A_POINTER(PICK(const char *const *, const char **), compiler_texts)
#endif

#if defined FOR_CUDA
#undef cuEventElapsedTime /* every driver has its first version, of the same type */
extern __typeof__(cuEventElapsedTime_v2) cuEventElapsedTime;
AN_INT(CUdevice_attribute, device_question)
AN_INT(CUfunction_attribute, function_setting)
A_POINTER(CUcontext, cuda_context)
typedef CUlaunchConfig cuda_launch;
DRIVER_CALLS(SAME_CALL, CUDA)
COMPILER_CALLS(SAME_CALL, CUDA)
CUDA_CALLS(SAME_CALL)
DRIVER_NUMBERS(SAME_NAMED_NUMBER, CUDA)
CUDA_NUMBERS(SAME_NUMBER)
_Static_assert(sizeof(launch_attribute) == sizeof(CUlaunchAttribute), "an attribute's size");
_Static_assert(sizeof(launch_config) == sizeof(CUlaunchConfig), "a launch's size");
SAME_PLACE(launch_attribute, value, CUlaunchAttribute, value.programmaticStreamSerializationAllowed)
SAME_PLACE(launch_config, threads, CUlaunchConfig, blockDimX)
SAME_PLACE(launch_config, shared_bytes, CUlaunchConfig, sharedMemBytes)
SAME_PLACE(launch_config, stream, CUlaunchConfig, hStream)
SAME_PLACE(launch_config, attributes, CUlaunchConfig, attrs)
SAME_PLACE(launch_config, attribute_count, CUlaunchConfig, numAttrs)
#elif defined FOR_HIP
AN_INT(hipMemcpyKind, copy_direction)
typedef hipDeviceProp_t hip_properties;
DRIVER_CALLS(SAME_CALL, HIP)
COMPILER_CALLS(SAME_CALL, HIP)
HIP_CALLS(SAME_CALL)
DRIVER_NUMBERS(SAME_NAMED_NUMBER, HIP)
HIP_NUMBERS(SAME_NUMBER)
_Static_assert(sizeof(device_properties) >= sizeof(hipDeviceProp_t), "the properties' size");
SAME_PLACE(device_properties, processors, hipDeviceProp_t, multiProcessorCount)
SAME_PLACE(device_properties, cache_bytes, hipDeviceProp_t, l2CacheSize)
SAME_PLACE(device_properties, architecture, hipDeviceProp_t, gcnArchName)
#else
OPENCL_CALLS(SAME_CALL)
OPENCL_NUMBERS(SAME_NUMBER)
#endif
// clang-format on
