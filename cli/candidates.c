#include "candidates.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats.h"
#include "model.h"

static bool is_converted(const gguf_tensor *tensor)
{
    return (model_is_matmul(tensor, true) || fnmatch("*token_embd.weight", tensor->name, 0) == 0) &&
           tensor->elements && !strstr(tensor->name, "ffn_gate_inp");
}

static double converted_weights(const gguf_header *header)
{
    double count = 0;
    for (size_t i = 0; i < header->tensor_count; i++)
        count += is_converted(&header->tensors[i]) ? (double)header->tensors[i].elements : 0;
    return count;
}

double source_weight_bytes(const source_model *model, const char *format)
{
    bsk_format_info info;
    return bsk_format_describe(model->context, format, &info)
               ? 0
               : (double)info.block_bytes / info.block_elements;
}

static exit_code read_row(source_model *model, const gguf_tensor *tensor, uint64_t row,
                          sample_row *into)
{
    const gguf_type *type = gguf_find_type(tensor->type);
    uint8_t bytes[SAMPLE_COLS * sizeof(double)];
    into->cols = (int64_t)tensor->extent[0];
    into->count = into->cols < SAMPLE_COLS ? into->cols : SAMPLE_COLS;
    const size_t size = (size_t)into->count / type->block_elements * type->block_bytes;
    const uint64_t offset = row * tensor->extent[0] / type->block_elements * type->block_bytes;
    const exit_code code =
        shards_read_data(model->path, &model->header, tensor, offset, bytes, size);
    if (code)
        return code;
    if (bsk_dequantize(model->context, type->name, bytes, size, into->weights, into->count))
        return fail_in_library();
    for (int64_t i = 0; i < into->count; i++)
        if (!isfinite(into->weights[i]))
            return fail(EXIT_FAILED, "%s: tensor '%s' has weights that are not finite", model->path,
                        tensor->name);
    return EXIT_OK;
}

/* The sample's rows are evenly spaced through the weights, so each tensor counts by its size. */
exit_code source_read(source_model *model)
{
    exit_code code = shards_read(model->path, &model->header);
    const double total = code ? 0 : converted_weights(&model->header);
    if (!code && total == 0)
        return fail(EXIT_FAILED, "%s: it holds no weight matrix", model->path);
    double passed = 0;
    int taken = 0;
    for (size_t i = 0; !code && i < model->header.tensor_count; i++) {
        const gguf_tensor *tensor = &model->header.tensors[i];
        if (!is_converted(tensor))
            continue;
        json_t *reason = model_reason_to_skip(model->context, tensor);
        if (reason)
            code = fail(EXIT_FAILED, "%s: cannot read tensor '%s': %s", model->path, tensor->name,
                        json_string_value(reason));
        else if (source_weight_bytes(model, gguf_find_type(tensor->type)->name) < 2)
            model->quantized_share += (double)tensor->elements / total;
        json_decref(reason);
        for (double at;
             !code && taken < SAMPLE_ROWS &&
             (at = (taken + 0.5) / SAMPLE_ROWS * total - passed) < (double)tensor->elements;
             taken++)
            code = read_row(model, tensor, (uint64_t)at / tensor->extent[0], &model->sample[taken]);
        passed += (double)tensor->elements;
    }
    return code;
}

static int block_of(const source_model *model, const char *format)
{
    bsk_format_info info;
    return bsk_format_describe(model->context, format, &info) ? 1 : info.block_elements;
}

/* The format that a matrix gets, which is another if its rows are not whole blocks. NULL if
 * there is none. */
static const char *candidate_format(const source_model *model, const char *format, int64_t cols)
{
    static const char *const fallbacks[][2] = {
        {"iq[123]_*", "iq4_nl"}, {"iq4_xs", "iq4_nl"}, {"q2_[0K]", "q4_0"}, {"q3_K", "q4_0"},
        {"tq[12]_0", "q4_0"},    {"q4_K", "q5_0"},     {"q5_K", "q5_1"},    {"q6_K", "q8_0"},
    };
    if (cols % block_of(model, format) == 0)
        return format;
    for (size_t i = 0; i < COUNT_OF(fallbacks) && !formats_file(format); i++)
        if (fnmatch(fallbacks[i][0], format, 0) == 0)
            return candidate_format(model, fallbacks[i][1], cols);
    return block_of(model, format) <= 32 ? "f16" : NULL;
}

double candidate_fallback(const source_model *model, const char *format)
{
    double count = 0;
    for (size_t i = 0; i < model->header.tensor_count; i++) {
        const gguf_tensor *tensor = &model->header.tensors[i];
        const char *taken = is_converted(tensor)
                                ? candidate_format(model, format, (int64_t)tensor->extent[0])
                                : format;
        if (!taken)
            return -1;
        count += taken == format ? 0 : (double)tensor->elements;
    }
    return count / converted_weights(&model->header);
}

double candidate_bytes(const source_model *model, const char *format)
{
    double bytes = (double)model->header.bytes;
    for (size_t i = 0; i < model->header.tensor_count; i++) {
        const gguf_tensor *tensor = &model->header.tensors[i];
        if (is_converted(tensor))
            bytes += (double)tensor->elements *
                     (source_weight_bytes(
                          model, candidate_format(model, format, (int64_t)tensor->extent[0])) -
                      source_weight_bytes(model, gguf_find_type(tensor->type)->name));
    }
    return bytes;
}

/* Adds nothing for a row of zeros. */
static bsk_status add_row_error(const source_model *model, const char *format,
                                const sample_row *row, double *sum, int *rows)
{
    bsk_format_info info;
    uint8_t bytes[SAMPLE_COLS * sizeof(float)];
    float back[SAMPLE_COLS];
    bsk_status status = bsk_format_describe(model->context, format, &info);
    if (status)
        return status;
    const int64_t blocks = row->count / info.block_elements, count = blocks * info.block_elements;
    const size_t size = (size_t)(blocks * info.block_bytes);
    if ((status = bsk_quantize(model->context, format, row->weights, count, bytes, size)) ||
        (status = bsk_dequantize(model->context, format, bytes, size, back, count)))
        return status;
    double error = 0, energy = 0;
    for (int64_t i = 0; i < count; i++) {
        error += pow((double)back[i] - (double)row->weights[i], 2);
        energy += pow((double)row->weights[i], 2);
    }
    *sum += energy > 0 ? error / energy : 0;
    *rows += energy > 0;
    return BSK_OK;
}

bsk_status candidate_error(const source_model *model, const char *format, double *error)
{
    double sum = 0;
    int rows = 0;
    bsk_status status = BSK_OK;
    for (const sample_row *row = model->sample; !status && row < model->sample + SAMPLE_ROWS; row++)
        status = add_row_error(model, candidate_format(model, format, row->cols), row, &sum, &rows);
    *error = rows ? sqrt(sum / rows) : 0;
    return status;
}

/* Matmuls that differ only in their rows. The one with the most rows is timed for all of them. */
typedef struct {
    bsk_shape shape;
    int64_t tokens;
    double rows; /* of all of them, as often as a batch multiplies by them */
} matmul_class;

/* Only a batch's last token goes through the output matrix. Experts share a batch's tokens. */
static matmul_class class_of(const source_model *model, const char *format,
                             const gguf_tensor *tensor, int64_t tokens)
{
    const int64_t cols = (int64_t)tensor->extent[0], rows = (int64_t)tensor->extent[1];
    const bool last = strcmp(tensor->name, "output.weight") == 0 ||
                      strcmp(tensor->name, "token_embd.weight") == 0;
    const double uses =
        (double)(last ? 1 : tokens) * (double)model_matrices_used(&model->header, tensor);
    const double each = fmin(ceil(uses / (double)tensor->extent[2]), (double)tokens);
    return (matmul_class){
        {is_converted(tensor) ? candidate_format(model, format, cols) : "f32", rows, cols},
        (int64_t)each,
        (double)rows * uses / each};
}

static bool same_class(const matmul_class *x, const matmul_class *y)
{
    return x->shape.cols == y->shape.cols && x->tokens == y->tokens &&
           x->shape.format == y->shape.format;
}

/* Candidates share a class where they fall back to the same format. */
static bsk_status time_class(source_model *model, const matmul_class *each, int round,
                             double *seconds)
{
    char key[128];
    snprintf(key, sizeof key, "%s %" PRId64 " %" PRId64 " %" PRId64, each->shape.format,
             each->shape.rows, each->shape.cols, each->tokens);
    const json_t *known = json_object_get(model->timings, key);
    const double earlier = *seconds = number_of(known, "seconds");
    if (number_of(known, "round") >= round)
        return BSK_OK;
    bsk_result result;
    const bsk_status status = bsk_bench(model->context, &each->shape, each->tokens, &result);
    if (status)
        return status;
    *seconds = known ? fmin(earlier, result.seconds) : result.seconds;
    model->spread = fmax(model->spread, 1 - *seconds / fmax(earlier, result.seconds));
    json_object_set_new(model->timings, key,
                        json_pack("{si sf}", "round", round, "seconds", *seconds));
    return BSK_OK;
}

bsk_status candidate_seconds(source_model *model, const char *format, int64_t tokens, int round,
                             double *seconds)
{
    const gguf_header *header = &model->header;
    const bool tied = model_is_tied(header);
    matmul_class *classes = allocated(calloc(header->tensor_count, sizeof *classes)),
                 *end = classes;
    for (size_t i = 0; i < header->tensor_count; i++) {
        if (!model_is_matmul(&header->tensors[i], tied))
            continue;
        const matmul_class next = class_of(model, format, &header->tensors[i], tokens);
        matmul_class *known = classes;
        while (known < end && !same_class(known, &next))
            known++;
        end += known == end;
        const double rows = known->rows + next.rows;
        if (next.shape.rows > known->shape.rows)
            *known = next;
        known->rows = rows;
    }
    bsk_status status = BSK_OK;
    *seconds = 0;
    for (const matmul_class *each = classes; !status && each < end; each++) {
        double once;
        status = time_class(model, each, round, &once);
        *seconds += once * each->rows / (double)each->shape.rows;
    }
    free(classes);
    return status;
}

/* The library times a longer context, so its rate is applied to the prompt's own products. */
bsk_status source_attention_seconds(const source_model *model, double *seconds)
{
    bsk_shape shape;
    *seconds = 0;
    if (!model_attention(&model->header.facts, &shape) ||
        !bsk_device_bucket_tokens(model->context, BSK_ATTENTION, 0))
        return BSK_OK;
    bsk_result result;
    const bsk_status status = bsk_bench(model->context, &shape, PROMPT_TOKENS, &result);
    const double pairs = PROMPT_TOKENS * (PROMPT_TOKENS + 1) / 2.0,
                 each = (double)(shape.rows * shape.group * (shape.cols + shape.value_cols));
    if (!status)
        *seconds = (double)shape.count * pairs * each / result.products * result.seconds;
    return status;
}
