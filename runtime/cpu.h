/* What this CPU is, and how much of it this process may use. */
#pragma once

#include "jit/target.h"
#include "runtime/base.h"

typedef struct {
    char model[128];
    const jit_target *target;
    int cores; /* physical, within the affinity mask and the container's quota */
    int64_t last_cache_bytes;
} cpu_info;

/* $BESPOKE_ISA caps the target. */
bsk_status cpu_detect(cpu_info *cpu);
/* A process must have asked this before it runs the target's kernels: AMX needs a permission. */
bool cpu_runs(const jit_target *target);
/* The best target whose features are `usable`, from the one that `cap` names on. `cap` may be NULL.
 */
bsk_status cpu_choose_target(const char *cap, bool (*usable)(const char *feature),
                             const jit_target **chosen);
/* One turn of a busy wait. */
void cpu_relax(void);
