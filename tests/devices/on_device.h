/* What the tests of a GPU back end share. Their programs take the device's name. */
#pragma once

#include "tests/support.h"

extern const char *device_name;

/* Takes the program's argument. Gives the exit status for a skipped test if there is no device. */
int choose_device(int argc, char **argv);
bsk_context *open_device(bsk_context_params params);
bsk_device_info describe(bsk_context *context);

/* Multiplies on the device, through its memory, and brings the output back. */
void multiply_there(bsk_context *context, const bsk_weights *weights, const test_product *p);
/* The output is right, up to 16-bit weights, and its gaps are untouched. */
void expect_close_product(const test_product *p);
void expect_right_there(bsk_context *context, const bsk_weights *weights, const test_matrix *m,
                        int64_t tokens, int gap);
