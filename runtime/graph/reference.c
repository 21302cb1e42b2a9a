#include <math.h>

#include "runtime/graph/reference.h"

static double of_element(row_op op, double x, double y, double p, double q)
{
    switch (op) {
    case STEP_ADD: return x + y;
    case STEP_SUB: return x - y;
    case STEP_MUL: return x * y;
    case STEP_DIV: return x / y;
    case STEP_SCALE: return x * p + q;
    case STEP_CLAMP: return x < p ? p : x > q ? q : x;
    case STEP_RELU: return x < 0 ? 0 : x;
    case STEP_SIGMOID: return 1 / (1 + exp(-x));
    case STEP_SILU: return x / (1 + exp(-x));
    case STEP_GELU: return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case STEP_TANH: return tanh(x);
    case STEP_EXP: return exp(x);
    default: return sqrt(x);
    }
}

static void of_row(row_op op, const double *x, double epsilon, int64_t width, double *result)
{
    double sum = 0, largest = -HUGE_VAL, total = 0;
    for (int64_t i = 0; i < width; i++) {
        sum += x[i];
        largest = fmax(largest, x[i]);
    }
    const double mean = op == STEP_LAYER_NORM ? sum / (double)width : 0;
    for (int64_t i = 0; i < width; i++)
        total += op == STEP_SOFTMAX ? exp(x[i] - largest) : (x[i] - mean) * (x[i] - mean);
    for (int64_t i = 0; i < width; i++)
        result[i] = op == STEP_SUM       ? sum
                    : op == STEP_SOFTMAX ? exp(x[i] - largest) / total
                                         : (x[i] - mean) / sqrt(total / (double)width + epsilon);
}

void reference_step(row_op op, const double *x, const double *y, const float numbers[2],
                    int64_t width, double *result)
{
    if (op >= STEP_RMS_NORM)
        of_row(op, x, (double)numbers[0], width, result);
    for (int64_t i = 0; i < width && op < STEP_RMS_NORM; i++)
        result[i] = of_element(op, x[i], y[i], (double)numbers[0], (double)numbers[1]);
}

void reference_read(const weight_format *format, const uint8_t *row, int64_t stride, int64_t width,
                    double *numbers)
{
    for (int64_t i = 0; i < width; i += format->elements, row += stride)
        format_decode(format, row, numbers + i);
}
