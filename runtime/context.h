/* The context, and the formats and shapes that it knows. Everything here needs its lock. */
#pragma once

#include <pthread.h>

#include "cache/cache.h"
#include "runtime/attention/launch.h"
#include "runtime/cpu.h"
#include "runtime/gpu/device.h"
#include "runtime/launch.h"
#include "runtime/shapes.h"
#include "runtime/worker_client.h"
#include "templates/gpu/layout.h"

enum { GPU_SCRATCH_SIZES = 64 };

struct format_entry {
    struct format_entry *next;
    const char *text;
    weight_format *format;
    struct format_twin *twin; /* or NULL */
    packed_layout layout;
    gpu_layout gpu_layout;
    bool keeps_layout;       /* a shape has come, so the order of that layout is settled */
    const char *gpu_problem; /* NULL, or why there is no such layout */
};

struct bsk_context {
    pthread_mutex_t lock;
    bsk_context_params params; /* with the defaults filled in; its strings are not kept */
    cpu_info cpu;
    gpu_device *gpu;                      /* NULL on the CPU */
    void *gpu_scratch[GPU_SCRATCH_SIZES]; /* each is NULL, or has 2 to its index bytes */
    char device_key[192];                 /* the model and the target */
    char driver_key[264];                 /* those and a GPU's driver: where a kernel was checked */
    thread_pool *pool;
    tuning_cache *cache;
    worker_client worker;
    format_entry *formats;
    void *shapes, *kernels; /* trees, as in <search.h> */
    shape_entry *pending;   /* shapes that came into use since they were last prepared */
    bsk_log_level log_level;
    weight_heap heap;
    matmul_workspace space;
    attention_workspace attention;
    double budget_left;
    int64_t compiled, measured;
};

void context_enter(bsk_context *context);
/* Ends the worker, so that no process or memory lingers between calls. Returns `status`. */
bsk_status context_leave(bsk_context *context, bsk_status status);
/* Whether the app would get a message of this level. */
bool context_logs(const bsk_context *context, bsk_log_level level);
__attribute__((format(printf, 3, 4))) void
context_log(const bsk_context *context, bsk_log_level level, const char *format, ...);
/* Sets the CPU target and the keys of the cache. The context must have no kernel yet. */
void context_take_target(bsk_context *context, const jit_target *target);
/* Seconds from a budget parameter, in which 0 means `otherwise`. */
bsk_status resolve_budget(double given, double otherwise, double *seconds);

/* registry.c */
/* Parses a description, which it copies, and lays it out. `file` labels a mistake. */
bsk_status format_entry_make(const char *text, size_t size, const char *file, format_entry **entry);
void format_entry_free(format_entry *entry);
bsk_status find_format(bsk_context *context, const char *name, const format_entry **entry);
void free_registry(bsk_context *context);

#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if (!(pointer))                                                                            \
            return FAIL(BSK_INVALID, "%s: %s is NULL", __func__, #pointer);                        \
    } while (0)
