#include "jit/target.h"

#include <stddef.h>

/* Otherwise GCC 12 rebuilds constant vectors inside loops, from scalars. */
#define KEEP_CONSTANTS "-mtune-ctrl=^inter_unit_moves_to_vec"
#define AVX2_FEATURES "avx2 fma f16c"
#define AVX512_FEATURES AVX2_FEATURES " avx512f avx512bw avx512dq avx512vl"

/* Combines each lane with its mirror at every distance, which leaves the total in all of them. */
#define WITHIN_16_BYTES(op)                                                                        \
    "vpshufd $0x4e, %0, %1\n" op " %1, %0, %0\n"                                                   \
    "vpshufd $0xb1, %0, %1\n" op " %1, %0, %0"
#define ACROSS_32_BYTES(op) "vpermq $0x4e, %2, %1\n" op " %2, %1, %0\n" WITHIN_16_BYTES(op)
#define ACROSS_64_BYTES(op)                                                                        \
    "vshufi64x2 $0x4e, %2, %2, %1\n" op " %2, %1, %0\n"                                            \
    "vpermq $0x4e, %0, %1\n" op " %1, %0, %0\n" WITHIN_16_BYTES(op)

/* What both widths spell alike. GCC fuses the portable PRIM_FMA itself, and picks the form that
 * needs no move. */
#define ANY_WIDTH(r, across)                                                                       \
    [PRIM_BROADCAST] = {"vbroadcastss %1, %0"}, [PRIM_LOAD_U8] = {"vpmovzxbd %1, %0"},             \
    [PRIM_LOAD_I8] = {"vpmovsxbd %1, %0"}, [PRIM_LOAD_U16] = {"vpmovzxwd %1, %0"},                 \
    [PRIM_LOAD_F16] = {"vcvtph2ps %1, %0"}, [PRIM_STORE_F16] = {"vcvtps2ph $0, %1, %0", {r}},      \
    [PRIM_PREFETCH] = {"prefetcht0 %0"}, [PRIM_PREFETCH_FAR] = {"prefetcht1 %0"},                  \
    [PRIM_TO_FLOAT] = {"vcvtdq2ps %1, %0", {r "m"}}, [PRIM_ROUND] = {"vcvtps2dq %1, %0", {r "m"}}, \
    [PRIM_SQRT] = {"vsqrtps %1, %0", {r "m"}}, [PRIM_MAX] = {"vpmaxsd %2, %1, %0", {r, r "m"}},    \
    [PRIM_FMAX] = {"vmaxps %2, %1, %0", {r, r "m"}},                                               \
    [PRIM_FMIN] = {"vminps %2, %1, %0", {r, r "m"}},                                               \
    [PRIM_MAX_LANES] = {across("vpmaxsd"), {r}, 1}, [PRIM_SUM_LANES] = {across("vpaddd"), {r}, 1}, \
    [PRIM_FMAX_LANES] = {across("vmaxps"), {r}, 1},                                                \
    [PRIM_FSUM_LANES] = {across("vaddps"), {r}, 1},                                                \
    [PRIM_SWAP_PAIRS] = {"vpshufd $0xb1, %1, %0", {r "m"}},                                        \
    [PRIM_PERMUTE] = {"vpermd %1, %2, %0", {r "m", r}},                                            \
    [PRIM_DOT2_U8] = {"vpmaddubsw %2, %1, %0", {r, r "m"}},                                        \
    [PRIM_DOT2_I16] = {"vpmaddwd %2, %1, %0", {r, r "m"}},                                         \
    [PRIM_LOOKUP] = {"vpshufb %2, %1, %0", {r, r "m"}}

#define AVX2_TO_I16 "vextracti128 $1, %2, %x1\nvpackssdw %x1, %x2, %x1\n"

static const char *const avx2_options[] = {"-mavx2",         "-mfma",        "-mf16c",
                                           "-mtune=haswell", KEEP_CONSTANTS, NULL};

const jit_target target_avx2 = {
    .name = "avx2",
    .architecture = "x86_64",
    .features = AVX2_FEATURES,
    .vector_bytes = 32,
    .registers = 16,
    .register_class = "x",
    .options = avx2_options,
    .spellings =
        {
            ANY_WIDTH("x", ACROSS_32_BYTES),
            [PRIM_GATHER] = {"vpcmpeqd %1, %1, %1\nvpxor %0, %0, %0\nvpgatherdd %1, (%2,%3,4), %0",
                             {"x"},
                             1,
                             .early = true},
            [PRIM_STORE_I8] = {AVX2_TO_I16 "vpacksswb %x1, %x1, %x1\nvmovq %x1, %0", {"x"}, 1},
            [PRIM_STORE_I16] = {AVX2_TO_I16 "vmovdqu %x1, %0", {"x"}, 1},
            [PRIM_EVENS] = {"vshufps $0x88, %2, %1, %0\nvpermpd $0xd8, %0, %0", {"x", "xm"}},
            [PRIM_ODDS] = {"vshufps $0xdd, %2, %1, %0\nvpermpd $0xd8, %0, %0", {"x", "xm"}},
            [PRIM_ADD_PAIRS] = {"vshufps $0x88, %3, %2, %1\nvshufps $0xdd, %3, %2, %0\n"
                                "vaddps %1, %0, %0\nvpermpd $0xd8, %0, %0",
                                {"x", "x"},
                                1},
            [PRIM_ADD_PIECES] = {"vperm2f128 $0x21, %3, %2, %1\nvblendps $0xf0, %3, %2, %0\n"
                                 "vaddps %1, %0, %0",
                                 {"x", "x"},
                                 1},
            [PRIM_SIGN_I8] = {"vpsignb %2, %1, %0", {"x", "xm"}},
        },
};

const jit_target target_avx_vnni = {
    .name = "avx-vnni",
    .architecture = "x86_64",
    .features = AVX2_FEATURES " avxvnni",
    .vector_bytes = 32,
    .registers = 16,
    .register_class = "x",
    .options = avx2_options,
    .base = &target_avx2,
    .spellings = {[PRIM_DOT4] = {"%{vex%} vpdpbusd %3, %2, %0", {"0", "x", "xm"}},
                  [PRIM_DOT2_ADD] = {"%{vex%} vpdpwssd %3, %2, %0", {"0", "x", "xm"}}},
};

static const char *const avx512_options[] = {"-mavx512f",
                                             "-mavx512bw",
                                             "-mavx512dq",
                                             "-mavx512vl",
                                             "-mfma",
                                             "-mf16c",
                                             "-mtune=skylake-avx512",
                                             "-mprefer-vector-width=512",
                                             KEEP_CONSTANTS,
                                             NULL};
#define AVX512_VECTORS                                                                             \
    .vector_bytes = 64, .registers = 32, .register_class = "v", .options = avx512_options

/* A broadcast of its own would take an arithmetic port. */
#define AVX512_PRODUCT(op)                                                                         \
    {                                                                                              \
        op " %3, %2, %0", {"0", "v", "vm"}, .from_memory = op " %3%{1to16%}, %2, %0"               \
    }

static const int32_t zero_lanes[16];
static const int32_t even_lanes[] = {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30};
static const int32_t odd_lanes[] = {1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31};

const jit_target target_avx512 = {
    .name = "avx512",
    .architecture = "x86_64",
    .features = AVX512_FEATURES,
    AVX512_VECTORS,
    .spellings =
        {
            ANY_WIDTH("v", ACROSS_64_BYTES),
            [PRIM_GATHER] = {"kxnorw %%k0, %%k0, %%k1\nvpxord %0, %0, %0\n"
                             "vpgatherdd (%1,%2,4), %0%{%%k1%}",
                             {"v"},
                             .early = true,
                             .clobber = "k1"},
            [PRIM_STORE_I8] = {"vpmovdb %1, %0", {"v"}},
            [PRIM_STORE_I16] = {"vpmovdw %1, %0", {"v"}},
            [PRIM_EVENS] = {"vpermt2d %2, %3, %0", {"0", "vm", "v"}, .lanes = even_lanes},
            [PRIM_ODDS] = {"vpermt2d %2, %3, %0", {"0", "vm", "v"}, .lanes = odd_lanes},
            [PRIM_ADD_PIECES] = {"vshuff32x4 $0x88, %3, %2, %1\nvshuff32x4 $0xdd, %3, %2, %0\n"
                                 "vaddps %1, %0, %0",
                                 {"v", "v"},
                                 1},
            [PRIM_MERGE] = {"vpternlogd $0xd8, %3, %2, %0", {"0", "v", "vm"}},
            [PRIM_LOOKUP_I16] = {"vpermt2w %3, %2, %0", {"0", "v", "vm"}},
            [PRIM_SIGN_I8] = {"vpmovb2m %2, %%k1\nvpsubb %0, %3, %0%{%%k1%}",
                              {"0", "v", "v"},
                              .clobber = "k1",
                              .lanes = zero_lanes},
        },
};

const jit_target target_avx512_vnni = {
    .name = "avx512-vnni",
    .architecture = "x86_64",
    .features = AVX512_FEATURES " avx512vnni",
    AVX512_VECTORS,
    .base = &target_avx512,
    .spellings =
        {[PRIM_DOT4] = AVX512_PRODUCT("vpdpbusd"), [PRIM_DOT2_ADD] = AVX512_PRODUCT("vpdpwssd")},
};

const jit_target target_avx512_vbmi = {
    .name = "avx512-vbmi",
    .architecture = "x86_64",
    .features = AVX512_FEATURES " avx512vnni avx512vbmi",
    AVX512_VECTORS,
    .base = &target_avx512_vnni,
    .spellings = {[PRIM_LOOKUP_I8] = {"vpermt2b %3, %2, %0", {"0", "v", "vm"}}},
};

const jit_target target_avx512_bf16 = {
    .name = "avx512-bf16",
    .architecture = "x86_64",
    .features = AVX512_FEATURES " avx512vnni avx512vbmi avx512bf16",
    AVX512_VECTORS,
    .base = &target_avx512_vbmi,
    .spellings = {[PRIM_STORE_BF16] = {"vcvtneps2bf16 %2, %t1\nvmovdqu32 %t1, %0", {"v"}, 1},
                  [PRIM_DOT2_BF16] = AVX512_PRODUCT("vdpbf16ps")},
};

const jit_target target_amx = {
    .name = "amx",
    .architecture = "x86_64",
    .features = AVX512_FEATURES " avx512vnni avx512vbmi avx512bf16 amx-int8 amx-bf16 amx-tile",
    AVX512_VECTORS,
    .tile_rows = 16,
    .base = &target_avx512_bf16,
    .spellings =
        {
            [PRIM_TILES_START] = {"ldtilecfg (%0)", {"r"}},
            [PRIM_TILES_END] = {"tilerelease"},
            [PRIM_TILE_ZERO] = {"tilezero %%tmm%c0", {"i"}},
            [PRIM_TILE_LOAD] = {"tileloadd (%0,%1,1), %%tmm%c2", {"r", "r", "i"}},
            [PRIM_TILE_STORE] = {"tilestored %%tmm%c2, (%0,%1,1)", {"r", "r", "i"}},
            [PRIM_TILE_DOT4] = {"tdpbsud %%tmm%c2, %%tmm%c1, %%tmm%c0", {"i", "i", "i"}},
            [PRIM_TILE_DOT2_BF16] = {"tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0", {"i", "i", "i"}},
        },
};
