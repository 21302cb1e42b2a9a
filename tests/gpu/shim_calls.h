/* What a kernel asks of the shim. */
#pragma once

#include <stdint.h>

/* One thread's operands of a matrix instruction. */
typedef struct {
    float (*widen)(uint32_t half); /* NULL if the elements are bytes */
    int count;                     /* of sums */
    void *const *sums;             /* floats, or for bytes integers */
    const uint32_t *words;         /* of the weights, then of the activations */
    const uint8_t *activations;    /* in shared memory, for a warpgroup; else NULL */
} shim_operands;

typedef struct {
    int thread, block[3];
    uint8_t *(*shared)(int bytes);
    void (*barrier)(void);
    uint32_t (*shuffle)(uint32_t value, int lane);
    void (*multiply)(const shim_operands *operands);
    void (*copy)(uint8_t *to, const uint8_t *from, int bytes, const uint8_t *gate);
    void (*commit)(void);
    void (*wait)(int groups);
    void (*gate_init)(const uint8_t *gate, int arrivals);
    void (*gate_arrive)(const uint8_t *gate, int expected_bytes);
    void (*gate_wait)(const uint8_t *gate, int parity);
} shim_calls;
