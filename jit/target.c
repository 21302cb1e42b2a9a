#include "jit/target.h"

#include <stddef.h>
#include <strings.h>

const jit_target target_portable = {
    .name = "portable",
    .vector_bytes = 16,
    .registers = 16,
    .options = (const char *const[]){NULL},
};

/* Combines each lane with its mirror at three distances, which leaves the total in all of them. */
#define AVX2_ACROSS_LANES(op)                                                                      \
    "vpermq $0x4e, %2, %1\n" op " %2, %1, %0\n"                                                    \
    "vpshufd $0x4e, %0, %1\n" op " %1, %0, %0\n"                                                   \
    "vpshufd $0xb1, %0, %1\n" op " %1, %0, %0"
#define AVX2_TO_I16 "vextracti128 $1, %2, %x1\nvpackssdw %x1, %x2, %x1\n"

const jit_target target_avx2 = {
    .name = "avx2",
    .vector_bytes = 32,
    .registers = 16,
    .register_class = "x",
    .options =
        (const char *const[]){
            "-mavx2", "-mfma", "-mf16c", "-mtune=haswell",
            /* Otherwise GCC 12 rebuilds constant vectors inside loops, from scalars. */
            "-mtune-ctrl=^inter_unit_moves_to_vec", NULL},
    .spellings =
        {
            [PRIM_BROADCAST] = {"vbroadcastss %1, %0", {0}, 0},
            [PRIM_LOAD_U8] = {"vpmovzxbd %1, %0", {0}, 0},
            [PRIM_LOAD_U16] = {"vpmovzxwd %1, %0", {0}, 0},
            [PRIM_LOAD_F16] = {"vcvtph2ps %1, %0", {0}, 0},
            [PRIM_STORE_I8] = {AVX2_TO_I16 "vpacksswb %x1, %x1, %x1\nvmovq %x1, %0", {"x"}, 1},
            [PRIM_STORE_I16] = {AVX2_TO_I16 "vmovdqu %x1, %0", {"x"}, 1},
            [PRIM_PREFETCH] = {"prefetcht0 %0", {0}, 0},
            /* GCC fuses the portable PRIM_FMA itself, and picks the form that needs no move. */
            [PRIM_TO_FLOAT] = {"vcvtdq2ps %1, %0", {"xm"}, 0},
            [PRIM_ROUND] = {"vcvtps2dq %1, %0", {"xm"}, 0},
            [PRIM_MAX] = {"vpmaxsd %2, %1, %0", {"x", "xm"}, 0},
            [PRIM_MAX_LANES] = {AVX2_ACROSS_LANES("vpmaxsd"), {"x"}, 1},
            [PRIM_SUM_LANES] = {AVX2_ACROSS_LANES("vpaddd"), {"x"}, 1},
            [PRIM_DOT2_U8] = {"vpmaddubsw %2, %1, %0", {"x", "xm"}, 0},
            [PRIM_DOT2_I16] = {"vpmaddwd %2, %1, %0", {"x", "xm"}, 0},
            [PRIM_LOOKUP] = {"vpshufb %2, %1, %0", {"x", "xm"}, 0},
            [PRIM_SIGN_I8] = {"vpsignb %2, %1, %0", {"x", "xm"}, 0},
        },
};

const jit_target *target_find(const char *name)
{
    static const jit_target *const targets[] = {&target_portable, &target_avx2, NULL};
    const jit_target *const *candidate = targets;
    while (*candidate && strcasecmp((*candidate)->name, name) != 0)
        candidate++;
    return *candidate;
}
