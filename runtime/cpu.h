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

/* $BESPOKE_ISA can name a target other than the best. */
bsk_status cpu_detect(cpu_info *cpu);
bool cpu_runs(const jit_target *target);
/* Whole CPUs that the cgroup at `folder` and those above it, up to `root`, allow; or INT_MAX. */
int cpu_quota(const char *root, const char *folder);
/* One turn of a busy wait. */
void cpu_relax(void);
