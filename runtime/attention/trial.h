/* Private data for one attention, with the reference's answers: for checks and tests. */
#pragma once

#include "runtime/attention/reference.h"
#include "runtime/worker/fixture.h"

typedef enum {
    MASK_NONE,
    MASK_CAUSAL,  /* written out, with hidden cells after the last token, as llama.cpp has it */
    MASK_HOLES,   /* biases, hidden cells, runs and whole tokens, and cells that nobody sees */
    MASK_BY_HEAD, /* the same, with one for each head and sequence */
    MASK_KINDS,
} mask_kind;

typedef struct {
    int tokens, context, sequences, kv_heads, group;
    mask_kind mask;
    bool causal;
    int window;
    float soft_cap;
    bool sinks;
    bool outliers;    /* among the queries' elements */
    bool heads_apart; /* each head of the cache is one run, and every row has a gap after it */
} trial_case;

enum { TRIAL_Q, TRIAL_K, TRIAL_V, TRIAL_OUTPUT, TRIAL_MASK, TRIAL_SINKS, TRIAL_BUFFERS };

/* Every buffer ends at a page that faults. Gaps, outputs and cells that nobody sees hold NaNs. */
typedef struct {
    attention_rows rows;
    attention_call call;
    attention_answers answers;
    guarded_buffer buffers[TRIAL_BUFFERS];
    size_t sizes[TRIAL_BUFFERS];
} attention_trial;

/* A zeroed trial, or one whose making failed, can be freed too. */
bsk_status trial_make(attention_trial *trial, const attention_rows *rows, const trial_case *wanted,
                      random_source *random);
void trial_free(attention_trial *trial);
void trial_poison_output(const attention_trial *trial);

/* For kernels whose products are float32, and for those that round to 16 bits. */
#define FLOAT_TOLERANCE 1e-5
#define ROUNDED_TOLERANCE 3e-3

/* Fails with BSK_NO_KERNEL unless each output is within `tolerance` times its query's size of the
 * answer, and the gaps are untouched. */
bsk_status trial_compare(const attention_trial *trial, double tolerance);

/* Trials that between them take every path of a kernel. */
enum { CHECK_TRIALS = 6 };
typedef struct {
    attention_trial trials[CHECK_TRIALS];
} attention_check;

/* Runs one of them on the kernel. */
typedef bsk_status trial_runner(void *user, const attention_trial *trial);

/* Compares each element, then the rounding error with its limit. Makes the trials anew unless they
 * are for these rows already. `rounds` says whether the kernel rounds what it multiplies. */
bsk_status check_attention(attention_check *check, const attention_rows *rows, bool rounds,
                           trial_runner *run, void *user, double *error, double *limit);
void attention_check_free(attention_check *check);
