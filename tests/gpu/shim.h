/* Runs printed GPU source on the host: gcc compiles it, and each thread of a block is a fibre.
 *
 * One wave runs as far ahead of the others as the kernel lets it, and asynchronous copies spoil
 * their destination at once but arrive as late as they may. So a missing barrier or wait shows, in
 * one of the two orders. A misaligned access traps. Not for use from two threads. */
#pragma once

#include "templates/gpu/launch.h"

typedef struct shim_module shim_module;

/* NULL if gcc refuses the source, in which case it has said why. */
shim_module *shim_load(const char *source, const gpu_target *target);
void shim_unload(shim_module *module);
/* Returns NULL, or what the kernel did wrong. */
const char *shim_run(const shim_module *module, const gpu_launch *launch,
                     void *const buffers[GPU_BUFFERS], bool reversed);
