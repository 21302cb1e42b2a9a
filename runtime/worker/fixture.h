/* Private weights and inputs for checking kernels, with the reference's answers. */
#pragma once

#include "runtime/worker/reference.h"

/* Two of the widest tiles and a ragged edge, in both directions. */
enum { FIXTURE_ROWS = 67, FIXTURE_TOKENS = 19 };

typedef enum {
    INPUT_EXACT, /* survives rounding to 8 bits; the first tokens are extremes and zeros */
    INPUT_ORDINARY,
    INPUT_OUTLIERS,
    INPUT_KINDS,
} input_kind;

/* Memory that ends at a page which faults. */
typedef struct {
    uint8_t *bytes;
    page_buffer pages;
} guarded_buffer;

bsk_status guarded_allocate(guarded_buffer *buffer, size_t size);

typedef struct {
    float *values;
    double expected[FIXTURE_TOKENS][FIXTURE_ROWS], magnitudes[FIXTURE_TOKENS][FIXTURE_ROWS];
    double model_error; /* relative L2, of the default rounding model */
    guarded_buffer memory;
} fixture_input;

typedef struct {
    packed_matrix matrix;
    size_t file_size;
    guarded_buffer file, packed;
    fixture_input inputs[INPUT_KINDS];
} check_fixture;

/* A zeroed fixture, or one whose making failed, can be freed too. */
bsk_status fixture_make(check_fixture *fixture, const packed_layout *layout, int lanes,
                        int64_t cols);
void fixture_free(check_fixture *fixture);
/* The relative L2 error of all the fixture's outputs, against its limit. `stride` is in floats, and
 * `rounds` says whether the kernel may round activations. */
bsk_status fixture_judge(const fixture_input *input, const float *output, int64_t stride,
                         bool rounds, double *error, double *limit);
