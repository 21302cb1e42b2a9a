#include "jit/gpu/target.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

/* The places of three or four bits that count upwards. */
#define COUNT3(at) (at), 2 * (at), 4 * (at)
#define COUNT4(at) COUNT3(at), 8 * (at)

#define NARROW_TYPES                                                                               \
    "typedef signed char i8;\ntypedef unsigned char u8;\ntypedef short i16;\n"                     \
    "typedef unsigned short u16;\ntypedef int i32;\ntypedef unsigned u32;\ntypedef float f32;\n"
#define ONE_ADDRESS_SPACE "#define GLOBAL\n#define LOCAL\n#define CONSTANT\n"

const char *gpu_prelude(gpu_dialect dialect)
{
    static const char *const preludes[GPU_DIALECTS] = {
        [GPU_CUDA] = NARROW_TYPES ONE_ADDRESS_SPACE
        "typedef long long i64;\ntypedef uint2 u32x2;\ntypedef uint4 u32x4;\n"
        "#ifndef ROOMY\n#define ROOMY 0\n#endif\n"
        "#define KERNEL(threads, alone) extern \"C\" __global__ "
        "__launch_bounds__(threads, alone | ROOMY)\n"
        "#define SHARED(bytes) extern __shared__ __align__(128) u8 shared[]\n"
        "#define DATA __device__ const __align__(16)\n"
        "#define AS_FLOAT(x) __uint_as_float(x)\n#define AS_BITS(x) __float_as_uint(x)\n"
        "#define NEAR(p) ((u32)__cvta_generic_to_shared(p))\n",
        [GPU_HIP] = NARROW_TYPES ONE_ADDRESS_SPACE
        "#define VECTOR(type, lanes) type __attribute__((ext_vector_type(lanes)))\n"
        "typedef long long i64;\ntypedef VECTOR(u32, 2) u32x2;\ntypedef VECTOR(u32, 4) u32x4;\n"
        "typedef VECTOR(u32, 8) u32x8;\ntypedef VECTOR(_Float16, 2) f16x2;\n"
        "typedef VECTOR(_Float16, 4) f16x4;\ntypedef VECTOR(_Float16, 8) f16x8;\n"
        "typedef VECTOR(_Float16, 16) f16x16;\ntypedef VECTOR(i16, 4) bf16x4;\n"
        "typedef VECTOR(i16, 8) bf16x8;\ntypedef VECTOR(i16, 16) bf16x16;\n"
        "typedef VECTOR(f32, 4) f32x4;\ntypedef VECTOR(f32, 8) f32x8;\n"
        "typedef VECTOR(i32, 2) i32x2;\ntypedef VECTOR(i32, 4) i32x4;\n"
        "typedef VECTOR(i32, 8) i32x8;\n"
        "#define KERNEL(threads, alone) extern \"C\" __attribute__((global, "
        "amdgpu_flat_work_group_size(threads, threads)))\n"
        "#define SHARED(bytes) __attribute__((shared, aligned(16))) u8 shared[bytes]\n"
        "#define DATA __attribute__((device, aligned(16))) const\n"
        "#define AS(type, ...) __builtin_bit_cast(type, (__VA_ARGS__))\n"
        "#define AS_FLOAT(x) AS(f32, x)\n#define AS_BITS(x) AS(u32, x)\n",
        [GPU_OPENCL] = NARROW_TYPES
        "#define GLOBAL __global\n#define LOCAL __local\n#define CONSTANT __constant\n"
        "typedef long i64;\ntypedef uint2 u32x2;\ntypedef uint4 u32x4;\n"
        "#define KERNEL(threads, alone) __kernel __attribute__((reqd_work_group_size(threads, 1, "
        "1)))\n"
        "#define SHARED(bytes) __local u8 shared[bytes] __attribute__((aligned(16)))\n"
        "#define DATA __constant __attribute__((aligned(16)))\n"
        "#define AS_FLOAT(x) as_float(x)\n#define AS_BITS(x) as_uint(x)\n",
    };
    return preludes[dialect];
}

#define BYTE_PRODUCT(shift) "(i32)(i8)(x >> " shift ") * (i8)(y >> " shift ")"
#define PICKED_BYTE(nibble, shift)                                                                 \
    "((z >> " nibble " & 4 ? y : x) >> (z >> " nibble " & 3) * 8 & 255) << " shift
/* A NaN would carry into the sign, so it is cut instead. */
#define BF16_ON_TOP(x)                                                                             \
    "(" x " != " x " ? 0x7fc00000u : AS_BITS(" x ") + 0x7fff + (AS_BITS(" x ") >> 16 & 1))"

static const gpu_spellings portable = {
    .text = {
        [GPU_UNIFORM] = "r = x",
        [GPU_TO_FLOAT] = "r = (f32)x",
        [GPU_DOT4] = "r = z + " BYTE_PRODUCT("0") " + " BYTE_PRODUCT("8") " + " BYTE_PRODUCT(
            "16") " + " BYTE_PRODUCT("24"),
        [GPU_PERMUTE] = "r = " PICKED_BYTE("0", "0") " | " PICKED_BYTE("4", "8") " | " PICKED_BYTE(
            "8", "16") " | " PICKED_BYTE("12", "24"),
        [GPU_PACK_BF16] = "r = " BF16_ON_TOP("x") " >> 16 | (" BF16_ON_TOP("y") " & 0xffff0000u)",
        [GPU_STREAM] = "r = *(GLOBAL u32x4 *)p",
        [GPU_AWAIT_INPUTS] = "",
        [GPU_ADMIT_NEXT] = "",
        [GPU_KEEP_ORDER] = "",
    }};

// NOLINTBEGIN(bugprone-suspicious-missing-comma): spellings are joined from pieces

/* NVIDIA */

#define PTX2(instruction, type)                                                                    \
    "asm(\"" instruction " %0, %1, %2;\" : \"=r\"(r) : \"" type "\"(x), \"" type "\"(y))"
#define PTX3(instruction)                                                                          \
    "asm(\"" instruction " %0, %1, %2, %3;\" : \"=r\"(r) : \"r\"(x), \"r\"(y), \"r\"(z))"
#define PTX_PACK(type) "asm(\"cvt.rn." type "x2.f32 %0, %2, %1;\" : \"=r\"(r) : \"f\"(x), \"f\"(y))"
#define PTX_EFFECT(text, inputs) "asm volatile(\"" text "\" : : " inputs " : \"memory\")"
#define PTX_MMA(form, sum)                                                                         \
    "asm(\"mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "               \
    "{%0, %1, %2, %3};\" : \"+" sum "\"(s0), \"+" sum "\"(s1), \"+" sum "\"(s2), \"+" sum          \
    "\"(s3) "                                                                                      \
    ": \"r\"(w0), \"r\"(w1), \"r\"(w2), \"r\"(w3), \"r\"(a0), \"r\"(a1))"

static const gpu_spellings ampere = {
    &portable,
    {
        [GPU_THREAD] = "r = threadIdx.x",
        [GPU_BLOCK_X] = "r = blockIdx.x",
        [GPU_BLOCK_Y] = "r = blockIdx.y",
        [GPU_BLOCK_Z] = "r = blockIdx.z",
        [GPU_BARRIER] = "__syncthreads()",
        [GPU_UNIFORM] = "r = __shfl_sync(~0u, x, 0)",
        [GPU_FROM_F16] = "asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(r) : \"h\"((u16)x))",
        [GPU_ROUND] = "r = __float2int_rn(x)",
        [GPU_FMA] = "r = __fmaf_rn(x, y, z)",
        [GPU_DOT4] = PTX3("dp4a.s32.s32"),
        [GPU_PERMUTE] = PTX3("prmt.b32"),
        [GPU_POPCOUNT] = "r = __popc(x)",
        [GPU_PACK_BF16] = PTX_PACK("bf16"),
        [GPU_STREAM] = "asm volatile(\"ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, "
                       "[%4];\" : \"=r\"(r.x), \"=r\"(r.y), \"=r\"(r.z), \"=r\"(r.w) : \"l\"(p))",
        [GPU_PREFETCH] = PTX_EFFECT("prefetch.global.L2 [%0];", "\"l\"(x)"),
        [GPU_SHUFFLE] = "r = __shfl_sync(~0u, x, y)",
        [GPU_PACK_F16] = PTX_PACK("f16"),
        [GPU_SUB_F16X2] = PTX2("sub.f16x2", "r"),
        [GPU_FMA_F16X2] = PTX3("fma.rn.f16x2"),
        [GPU_COPY] =
            PTX_EFFECT("cp.async.cg.shared.global [%0], [%1], 16;", "\"r\"(NEAR(x)), \"l\"(y)"),
        [GPU_COPY_COMMIT] = PTX_EFFECT("cp.async.commit_group;", ""),
        [GPU_COPY_WAIT] = PTX_EFFECT("cp.async.wait_group %0;", "\"n\"(x)"),
        [GPU_MATRIX_F16] = PTX_MMA("m16n8k16.row.col.f32.f16.f16.f32", "f"),
        [GPU_MATRIX_BF16] = PTX_MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "f"),
        [GPU_MATRIX_I8] = PTX_MMA("m16n8k32.row.col.s32.s8.s8.s32", "r"),
    }};

static const gpu_spellings overlapping = {
    &ampere,
    {
        [GPU_AWAIT_INPUTS] = PTX_EFFECT("griddepcontrol.wait;", ""),
        [GPU_ADMIT_NEXT] = PTX_EFFECT("griddepcontrol.launch_dependents;", ""),
    }};

static const gpu_spellings hopper = {
    &overlapping,
    {
        [GPU_GATE_INIT] =
            PTX_EFFECT("mbarrier.init.shared::cta.b64 [%0], %1; fence.proxy.async.shared::cta;",
                       "\"r\"(NEAR(x)), \"r\"(y)"),
        [GPU_GATE_ARRIVE] =
            PTX_EFFECT("mbarrier.arrive.shared::cta.b64 _, [%0];", "\"r\"(NEAR(x))"),
        [GPU_GATE_EXPECT] = PTX_EFFECT("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;",
                                       "\"r\"(NEAR(x)), \"r\"(y)"),
        [GPU_GATE_WAIT] =
            PTX_EFFECT("{ .reg .pred open; again: mbarrier.try_wait.parity.shared::cta.b64 open, "
                       "[%0], %1; @!open bra again; }",
                       "\"r\"(NEAR(x)), \"r\"(y)"),
        [GPU_BULK_COPY] = PTX_EFFECT("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::"
                                     "bytes [%0], [%1], %2, [%3];",
                                     "\"r\"(NEAR(x)), \"l\"(y), \"r\"(z), \"r\"(NEAR(w))"),
        [GPU_YIELD_REGISTERS] = PTX_EFFECT("setmaxnreg.dec.sync.aligned.u32 %0;", "\"n\"(x)"),
        [GPU_CLAIM_REGISTERS] = PTX_EFFECT("setmaxnreg.inc.sync.aligned.u32 %0;", "\"n\"(x)"),
        /* The printer writes the rest, whose length depends on the tile. */
        [GPU_WARPGROUP_F16] = "f32.f16.f16",
        [GPU_WARPGROUP_BF16] = "f32.bf16.bf16",
    }};

#define MMA_SUMS_AND_WEIGHTS                                                                       \
    .rows = 16, .tokens = 8,                                                                       \
    .sums = {4, {2 * AT_TOKEN, 4 * AT_TOKEN, COUNT3(AT_ROW)}, {AT_TOKEN, 8 * AT_ROW}},             \
    .weights = {4, {AT_PAIR, 2 * AT_PAIR, COUNT3(AT_ROW)}, {8 * AT_ROW, 4 * AT_PAIR}}

static const matrix_unit mma = {
    MMA_SUMS_AND_WEIGHTS,
    .activations = {2, {AT_PAIR, 2 * AT_PAIR, COUNT3(AT_TOKEN)}, {4 * AT_PAIR}},
};
/* Here the "lanes" of the activations are the rows of a core matrix in shared memory. */
static const matrix_unit wgmma = {
    MMA_SUMS_AND_WEIGHTS,
    .activations = {8, {COUNT3(AT_TOKEN)}, {COUNT3(AT_PAIR)}},
};

/* AMD */

#define SUMS4 "s0 = t[0]; s1 = t[1]; s2 = t[2]; s3 = t[3]"
#define SUMS8 SUMS4 "; s4 = t[4]; s5 = t[5]; s6 = t[6]; s7 = t[7]"
#define WORDS2(x) x "0, " x "1"
#define WORDS4(x) WORDS2(x) ", " x "2, " x "3"
#define WORDS8(x) WORDS4(x) ", " x "4, " x "5, " x "6, " x "7"
/* The weights are the second matrix, which gives each lane the sums of one row. */
#define AS_WORDS(type, count, x) "AS(" type ", u32x" #count "{" WORDS##count(x) "})"
#define MFMA(sums, name, activations, weights)                                                     \
    sums "x4 t = __builtin_amdgcn_mfma_" sums "_" name "(" activations ", " weights ", " sums      \
         "x4{s0, s1, s2, s3}, 0, 0, 0); " SUMS4
#define MFMA_PAIR(sums, name, type) MFMA(sums, name, AS_WORDS(type, 2, "a"), AS_WORDS(type, 2, "w"))
#define WMMA(name, type, count)                                                                    \
    "f32x8 t = __builtin_amdgcn_wmma_f32_16x16x16_" name "(" AS_WORDS(                             \
        type, count, "a") ", " AS_WORDS(type, count, "w") ", f32x8{" WORDS8("s") "}); " SUMS8
#define WMMA_I8(name, type, count)                                                                 \
    "i32x8 t = __builtin_amdgcn_wmma_i32_16x16x16_iu8_" name                                       \
    "(true, " AS_WORDS(type, count, "a") ", true, " AS_WORDS(type, count, "w") ", i32x8{" WORDS8(  \
        "s") "}, false); " SUMS8

static const gpu_spellings amd = {
    &portable,
    {
        [GPU_THREAD] = "r = __builtin_amdgcn_workitem_id_x()",
        [GPU_BLOCK_X] = "r = __builtin_amdgcn_workgroup_id_x()",
        [GPU_BLOCK_Y] = "r = __builtin_amdgcn_workgroup_id_y()",
        [GPU_BLOCK_Z] = "r = __builtin_amdgcn_workgroup_id_z()",
        [GPU_BARRIER] = "__builtin_amdgcn_fence(__ATOMIC_RELEASE, \"workgroup\"); "
                        "__builtin_amdgcn_s_barrier(); "
                        "__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, \"workgroup\")",
        [GPU_UNIFORM] = "r = __builtin_amdgcn_readfirstlane(x)",
        [GPU_FROM_F16] = "r = (f32)AS(_Float16, (u16)x)",
        [GPU_ROUND] = "r = (i32)__builtin_rintf(x)",
        [GPU_FMA] = "r = __builtin_fmaf(x, y, z)",
        [GPU_DOT4] = "r = __builtin_amdgcn_sdot4(x, y, z, false)",
        [GPU_PERMUTE] = "u32 t = (z & 0xff) | (z & 0xff00) << 8; "
                        "r = __builtin_amdgcn_perm(y, x, (t | t << 4) & 0x07070707)",
        [GPU_POPCOUNT] = "r = __builtin_popcount(x)",
        [GPU_STREAM] = "r = __builtin_nontemporal_load((u32x4 *)p)",
        [GPU_KEEP_ORDER] = "__builtin_amdgcn_sched_barrier(0)",
        [GPU_SHUFFLE] = "r = __builtin_amdgcn_ds_bpermute(4 * y, x)",
        [GPU_PACK_F16] = "r = AS(u32, f16x2{(_Float16)x, (_Float16)y})",
        [GPU_SUB_F16X2] = "r = AS(u32, AS(f16x2, x) - AS(f16x2, y))",
        [GPU_FMA_F16X2] =
            "r = AS(u32, __builtin_elementwise_fma(AS(f16x2, x), AS(f16x2, y), AS(f16x2, z)))",
    }};

static const gpu_spellings cdna2 = {
    &amd,
    {
        [GPU_MATRIX_F16] = MFMA_PAIR("f32", "16x16x16f16", "f16x4"),
        [GPU_MATRIX_BF16] = MFMA_PAIR("f32", "16x16x16bf16_1k", "bf16x4"),
        [GPU_MATRIX_I8] = MFMA("i32", "16x16x16i8", "a0", "w0"),
    }};

static const gpu_spellings cdna3 = {&cdna2,
                                    {[GPU_MATRIX_I8] = MFMA_PAIR("i32", "16x16x32_i8", "i64")}};

static const gpu_spellings rdna3 = {
    &amd,
    {
        [GPU_DOT4] = "r = __builtin_amdgcn_sudot4(true, x, true, y, z, false)",
        [GPU_MATRIX_F16] = WMMA("f16_w32", "f16x16", 8),
        [GPU_MATRIX_BF16] = WMMA("bf16_w32", "bf16x16", 8),
        [GPU_MATRIX_I8] = WMMA_I8("w32", "i32x4", 4),
    }};

static const gpu_spellings rdna4 = {&rdna3,
                                    {
                                        [GPU_MATRIX_F16] = WMMA("f16_w32_gfx12", "f16x8", 4),
                                        [GPU_MATRIX_BF16] = WMMA("bf16_w32_gfx12", "bf16x8", 4),
                                        [GPU_MATRIX_I8] = WMMA_I8("w32_gfx12", "i32x2", 2),
                                    }};

/* Both operands lie alike: the low bits of a lane give the row or the token. The rest are places
 * along the depth, for two more bits of the lane and then for the words. */
#define AMD_OPERANDS(words, lane4, lane5, ...)                                                     \
    .rows = 16, .tokens = 16, .weights = {words, {COUNT4(AT_ROW), lane4, lane5}, {__VA_ARGS__}},   \
    .activations = {words, {COUNT4(AT_TOKEN), lane4, lane5}, {__VA_ARGS__}}
#define MFMA_SUMS                                                                                  \
    .sums = {4, {COUNT4(AT_ROW), 4 * AT_TOKEN, 8 * AT_TOKEN}, {AT_TOKEN, 2 * AT_TOKEN}}
#define RDNA3_SUMS .sums = {8, {COUNT4(AT_ROW), AT_TOKEN}, {COUNT3(2 * AT_TOKEN)}}
#define RDNA4_SUMS .sums = {8, {COUNT4(AT_ROW), 8 * AT_TOKEN}, {COUNT3(AT_TOKEN)}}

static const matrix_unit mfma = {MFMA_SUMS, AMD_OPERANDS(2, 2 * AT_PAIR, 4 * AT_PAIR, AT_PAIR)};
static const matrix_unit mfma_narrow = {MFMA_SUMS, AMD_OPERANDS(1, AT_PAIR, 2 * AT_PAIR, 0)};
static const matrix_unit wmma3 = {RDNA3_SUMS, AMD_OPERANDS(8, 0, 0, COUNT3(AT_PAIR))};
static const matrix_unit wmma3_i8 = {RDNA3_SUMS, AMD_OPERANDS(4, 0, 0, AT_PAIR, 2 * AT_PAIR)};
static const matrix_unit wmma4 = {RDNA4_SUMS,
                                  AMD_OPERANDS(4, 2 * AT_PAIR, 0, AT_PAIR, 4 * AT_PAIR)};
static const matrix_unit wmma4_i8 = {RDNA4_SUMS, AMD_OPERANDS(2, 2 * AT_PAIR, 0, AT_PAIR)};

/* OpenCL */

#define DPAS_NAME(type, depth) "intel_sub_group_" type "_" type "_matrix_mad_k" depth
#define DPAS_WORDS(x) "as_int8((uint8)(" WORDS8(x) "))"
#define DPAS(type, depth, sums)                                                                    \
    sums " t = " DPAS_NAME(type, depth) "(" DPAS_WORDS("a") ", " DPAS_WORDS(                       \
        "w") ", (" sums ")(" WORDS8("s") ")); " SUMS8
#define DECLARE_DPAS(type, depth, sums)                                                            \
    sums " __attribute__((overloadable)) " DPAS_NAME(type, depth) "(int8, int8, " sums ");\n"
#define ALL_DPAS                                                                                   \
    DECLARE_DPAS("f16", "16", "float8")                                                            \
    DECLARE_DPAS("bf16", "16", "float8") DECLARE_DPAS("i8", "32", "int8")

static const gpu_spellings opencl = {
    &portable,
    {
        [GPU_THREAD] = "r = get_local_id(0)",
        [GPU_BLOCK_X] = "r = get_group_id(0)",
        [GPU_BLOCK_Y] = "r = get_group_id(1)",
        [GPU_BLOCK_Z] = "r = get_group_id(2)",
        [GPU_BARRIER] = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)",
        [GPU_FROM_F16] = "u16 t = x; r = vload_half(0, (const __private half *)&t)",
        [GPU_ROUND] = "r = convert_int_rte(x)",
        [GPU_FMA] = "r = x * y + z",
        [GPU_POPCOUNT] = "r = popcount(x)",
    }};

static const gpu_spellings xe = {
    &opencl,
    {
        [GPU_FROM_F16] = "r = (f32)as_half((u16)x)",
        [GPU_DOT4] = "r = __builtin_IB_dp4a_ss(z, x, y)",
        [GPU_PACK_F16] = "r = as_uint((half2)((half)x, (half)y))",
        [GPU_SUB_F16X2] = "r = as_uint(as_half2(x) - as_half2(y))",
        [GPU_FMA_F16X2] = "r = as_uint(fma(as_half2(x), as_half2(y), as_half2(z)))",
        [GPU_MATRIX_F16] = DPAS("f16", "16", "float8"),
        [GPU_MATRIX_BF16] = DPAS("bf16", "16", "float8"),
        [GPU_MATRIX_I8] = DPAS("i8", "32", "int8"),
    },
    "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
    "int __builtin_IB_dp4a_ss(int, int, int) __attribute__((const));\n" ALL_DPAS};

static const matrix_unit dpas = {
    .rows = 8,
    .tokens = 8,
    .sums = {8, {COUNT3(AT_ROW)}, {COUNT3(AT_TOKEN)}},
    .weights = {8, {COUNT3(AT_ROW)}, {COUNT3(AT_PAIR)}},
    .activations = {8, {COUNT3(AT_PAIR)}, {COUNT3(AT_TOKEN)}},
    .attribute = "__attribute__((intel_reqd_sub_group_size(8)))",
};

// NOLINTEND(bugprone-suspicious-missing-comma)

/* Shared memory is the least of the chips that take a table. */
// clang-format off
static const gpu_target
    sm_80   = {"sm_80",   GPU_CUDA,   32, 1024, 255,  99 << 10, &ampere, &mma, &mma},
    sm_90a  = {"sm_90a",  GPU_CUDA,   32, 1024, 255, 227 << 10, &hopper, &mma, &mma, &wgmma},
    sm_120  = {"sm_120",  GPU_CUDA,   32, 1024, 255,  99 << 10, &overlapping, &mma, &mma},
    gfx90a  = {"gfx90a",  GPU_HIP,    64, 1024, 256,  64 << 10, &cdna2, &mfma, &mfma_narrow,
               .flushes = true},
    gfx942  = {"gfx942",  GPU_HIP,    64, 1024, 256,  64 << 10, &cdna3, &mfma, &mfma},
    gfx1030 = {"gfx1030", GPU_HIP,    32, 1024, 256,  64 << 10, &amd},
    gfx1100 = {"gfx1100", GPU_HIP,    32, 1024, 256,  64 << 10, &rdna3, &wmma3, &wmma3_i8},
    gfx1201 = {"gfx1201", GPU_HIP,    32, 1024, 256,  64 << 10, &rdna4, &wmma4, &wmma4_i8},
    dg2     = {"dg2",     GPU_OPENCL,  8,  256, 128,  64 << 10, &xe, &dpas, &dpas},
    plain   = {"opencl",  GPU_OPENCL,  1,  256, 128,  32 << 10, &opencl};
// clang-format on

const gpu_target *const gpu_targets[] = {&sm_80,   &sm_90a,  &sm_120, &gfx90a, &gfx942, &gfx1030,
                                         &gfx1100, &gfx1201, &dg2,    &plain,  NULL};

/* Chips are numbered in decimal (NVIDIA) or hexadecimal (AMD). */
static const struct {
    const char *prefix;
    int base;
    long first, last;
    const gpu_target *target;
} families[] = {
    {"sm_", 10, 80, 89, &sm_80},           {"sm_", 10, 90, 90, &sm_90a},
    {"sm_", 10, 100, 999, &sm_120},        {"gfx", 16, 0x90a, 0x90a, &gfx90a},
    {"gfx", 16, 0x940, 0x95f, &gfx942},    {"gfx", 16, 0x1030, 0x103f, &gfx1030},
    {"gfx", 16, 0x1100, 0x11ff, &gfx1100}, {"gfx", 16, 0x1200, 0x120f, &gfx1201},
};

const gpu_target *gpu_target_find(const char *chip)
{
    for (const gpu_target *const *target = gpu_targets; *target; target++)
        if (strcasecmp((*target)->name, chip) == 0)
            return *target;
    for (size_t i = 0; i < sizeof families / sizeof *families; i++) {
        if (strncasecmp(chip, families[i].prefix, 3) != 0 || !isdigit((unsigned char)chip[3]))
            continue;
        char *rest;
        const long number = strtol(chip + 3, &rest, families[i].base);
        /* NVIDIA's may end in a letter for their feature set, and AMD's in ":xnack-" and such. */
        const bool whole = !rest[0] || rest[0] == ':' || (strchr("afAF", rest[0]) && !rest[1]);
        if (whole && number >= families[i].first && number <= families[i].last)
            return families[i].target;
    }
    return NULL;
}

const char *gpu_spelling(const gpu_target *target, gpu_op op)
{
    const gpu_spellings *layer = target->spellings;
    while (layer->base && !layer->text[op])
        layer = layer->base;
    return layer->text[op];
}
