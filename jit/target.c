#include "jit/target.h"

#include <stddef.h>
#include <string.h>
#include <strings.h>

#if defined __x86_64__
#define HOST_ARCHITECTURE "x86_64"
#elif defined __aarch64__
#define HOST_ARCHITECTURE "aarch64"
#else
#define HOST_ARCHITECTURE ""
#endif

const jit_target target_portable = {
    .name = "portable",
    .features = "",
    .vector_bytes = 16,
    .registers = 16,
    .options = (const char *const[]){NULL},
};

const jit_target *const target_list[] = {&target_amx,          &target_avx512_bf16,
                                         &target_avx512_vbmi,  &target_avx512_vnni,
                                         &target_avx512,       &target_avx_vnni,
                                         &target_avx2,         &target_neon_bf16,
                                         &target_neon_i8mm,    &target_neon_fp16,
                                         &target_neon_dotprod, &target_neon,
                                         &target_portable,     NULL};

const jit_target *target_find(const char *name)
{
    const jit_target *const *candidate = target_list;
    while (*candidate && strcasecmp((*candidate)->name, name) != 0)
        candidate++;
    return *candidate;
}

bool target_is_native(const jit_target *target)
{
    return !target->architecture || strcmp(target->architecture, HOST_ARCHITECTURE) == 0;
}

const spelling *target_spelling(const jit_target *target, primitive which)
{
    while (target && !target->spellings[which].text)
        target = target->base;
    return target ? &target->spellings[which] : NULL;
}

bool target_takes_elements(const jit_target *target)
{
    const spelling *fma = target_spelling(target, PRIM_FMA);
    return fma && fma->by_element;
}
