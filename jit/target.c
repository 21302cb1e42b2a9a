#include "jit/target.h"

#include <stddef.h>
#include <strings.h>

const jit_target target_portable = {
    .name = "portable",
    .features = "",
    .vector_bytes = 16,
    .registers = 16,
    .options = (const char *const[]){NULL},
};

const jit_target *const target_list[] = {&target_avx512_bf16,
                                         &target_avx512_vnni,
                                         &target_avx512,
                                         &target_avx_vnni,
                                         &target_avx2,
                                         &target_portable,
                                         NULL};

const jit_target *target_find(const char *name)
{
    const jit_target *const *candidate = target_list;
    while (*candidate && strcasecmp((*candidate)->name, name) != 0)
        candidate++;
    return *candidate;
}

const spelling *target_spelling(const jit_target *target, primitive which)
{
    while (target && !target->spellings[which].text)
        target = target->base;
    return target ? &target->spellings[which] : NULL;
}
