#include "jit/target.h"

#include <stddef.h>

#define NEON_VECTORS                                                                               \
    .architecture = "aarch64", .vector_bytes = 16, .registers = 32, .register_class = "w",         \
    .integer_fma = true, .byte_shifts = true, .zeroing = "movi %0.2d, 0"
#define OPTIONS(...) .options = ((const char *const[]){__VA_ARGS__, NULL})
#define ACROSS_LANES(op) op " %s0, %1.4s\ndup %0.4s, %0.s[0]"

const jit_target target_neon = {
    .name = "neon",
    .features = "simd",
    NEON_VECTORS,
    OPTIONS("-march=armv8-a", "-mtune=cortex-a72"),
    .spellings =
        {
            [PRIM_LOAD_U8] = {"ldr %s0, %1\nuxtl %0.8h, %0.8b\nuxtl %0.4s, %0.4h"},
            [PRIM_LOAD_I8] = {"ldr %s0, %1\nsxtl %0.8h, %0.8b\nsxtl %0.4s, %0.4h"},
            [PRIM_LOAD_U16] = {"ldr %d0, %1\nuxtl %0.4s, %0.4h"},
            [PRIM_LOAD_F16] = {"ldr %d0, %1\nfcvtl %0.4s, %0.4h"},
            [PRIM_STORE_I8] = {"xtn %1.4h, %2.4s\nxtn %1.8b, %1.8h\nstr %s1, %0", {"w"}, 1},
            [PRIM_STORE_I16] = {"xtn %1.4h, %2.4s\nstr %d1, %0", {"w"}, 1},
            [PRIM_STORE_F16] = {"fcvtn %1.4h, %2.4s\nstr %d1, %0", {"w"}, 1},
            [PRIM_PREFETCH] = {"prfm pldl1keep, %0"},
            [PRIM_PREFETCH_FAR] = {"prfm pldl2keep, %0"},
            [PRIM_FMA] = {"fmla %0.4s, %1.4s, %2.4s",
                          {"w", "w", "0"},
                          .by_element = "fmla %0.4s, %1.4s, %2.s[%c4]"},
            [PRIM_TO_FLOAT] = {"scvtf %0.4s, %1.4s", {"w"}},
            [PRIM_ROUND] = {"fcvtns %0.4s, %1.4s", {"w"}},
            [PRIM_SQRT] = {"fsqrt %0.4s, %1.4s", {"w"}},
            [PRIM_MAX] = {"smax %0.4s, %1.4s, %2.4s", {"w", "w"}},
            [PRIM_FMAX] = {"fmax %0.4s, %1.4s, %2.4s", {"w", "w"}},
            [PRIM_FMIN] = {"fmin %0.4s, %1.4s, %2.4s", {"w", "w"}},
            [PRIM_MAX_LANES] = {ACROSS_LANES("smaxv"), {"w"}},
            [PRIM_SUM_LANES] = {ACROSS_LANES("addv"), {"w"}},
            [PRIM_FMAX_LANES] = {ACROSS_LANES("fmaxv"), {"w"}},
            [PRIM_FSUM_LANES] = {"faddp %0.4s, %1.4s, %1.4s\nfaddp %0.4s, %0.4s, %0.4s", {"w"}},
            [PRIM_SWAP_PAIRS] = {"rev64 %0.4s, %1.4s", {"w"}},
            [PRIM_EVENS] = {"uzp1 %0.4s, %1.4s, %2.4s", {"w", "w"}},
            [PRIM_ODDS] = {"uzp2 %0.4s, %1.4s, %2.4s", {"w", "w"}},
            [PRIM_ADD_PAIRS] = {"faddp %0.4s, %1.4s, %2.4s", {"w", "w"}},
            [PRIM_DOT2_I16] = {"smull %1.4s, %2.4h, %3.4h\nsmull2 %0.4s, %2.8h, %3.8h\n"
                               "addp %0.4s, %1.4s, %0.4s",
                               {"w", "w"},
                               1},
            /* Two products fit 16 bits, because one factor is never -128. */
            [PRIM_DOT4_I8] = {"smull %1.8h, %4.8b, %5.8b\nsmull2 %2.8h, %4.16b, %5.16b\n"
                              "addp %1.8h, %1.8h, %2.8h\nsadalp %0.4s, %1.8h",
                              {"0", "w", "w"},
                              2},
            [PRIM_MERGE] = {"bit %0.16b, %2.16b, %3.16b", {"0", "w", "w"}},
            [PRIM_LOOKUP] = {"tbl %0.16b, {%1.16b}, %2.16b", {"w", "w"}},
        },
};

const jit_target target_neon_dotprod = {
    .name = "neon-dotprod",
    .features = "simd dotprod",
    NEON_VECTORS,
    OPTIONS("-march=armv8.2-a+dotprod", "-mtune=neoverse-n1"),
    .base = &target_neon,
    .spellings = {[PRIM_DOT4_I8] = {"sdot %0.4s, %2.16b, %3.16b",
                                    {"0", "w", "w"},
                                    .by_element = "sdot %0.4s, %2.16b, %3.4b[%c4]"}},
};

/* An element must be in one of the first 16 registers. */
#define WIDENING(op)                                                                               \
    {                                                                                              \
        op " %0.4s, %2.4h, %3.4h", {"0", "w", "x"}, .by_element = op " %0.4s, %2.4h, %3.h[%c4]",   \
                                                    .short_element = true                          \
    }

const jit_target target_neon_fp16 = {
    .name = "neon-fp16",
    .features = "simd dotprod fp16fml",
    NEON_VECTORS,
    OPTIONS("-march=armv8.2-a+dotprod+fp16fml", "-mtune=neoverse-n1"),
    .base = &target_neon_dotprod,
    .spellings = {[PRIM_FMA_F16_LOW] = WIDENING("fmlal"), [PRIM_FMA_F16_HIGH] = WIDENING("fmlal2")},
};

const jit_target target_neon_i8mm = {
    .name = "neon-i8mm",
    .features = "simd dotprod fp16fml i8mm",
    NEON_VECTORS,
    OPTIONS("-march=armv8.2-a+dotprod+fp16fml+i8mm", "-mtune=neoverse-v1"),
    .base = &target_neon_fp16,
    .spellings = {[PRIM_DOT8_2X2] = {"smmla %0.4s, %2.16b, %3.16b", {"0", "w", "w"}}},
};

const jit_target target_neon_bf16 = {
    .name = "neon-bf16",
    .features = "simd dotprod fp16fml i8mm bf16",
    NEON_VECTORS,
    OPTIONS("-march=armv8.2-a+dotprod+fp16fml+i8mm+bf16", "-mtune=neoverse-v1"),
    .base = &target_neon_i8mm,
    .spellings = {[PRIM_STORE_BF16] = {"bfcvtn %1.4h, %2.4s\nstr %d1, %0", {"w"}, 1},
                  [PRIM_DOT2_BF16] = {"bfdot %0.4s, %2.8h, %3.8h",
                                      {"0", "w", "w"},
                                      .by_element = "bfdot %0.4s, %2.8h, %3.2h[%c4]"}},
};
