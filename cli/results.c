#include "results.h"

#include <math.h>
#include <string.h>

json_t *figure(double value)
{
    return isfinite(value) && value > 0 ? json_real(value) : json_null();
}

static json_t *ratio(double amount, double seconds)
{
    return figure(seconds > 0 ? amount / seconds : 0);
}

json_t *result_json(const bsk_result *result)
{
    const bsk_shape *shape = &result->shape;
    const bool attention = shape->operation == BSK_ATTENTION;
    json_t *problem = json_pack(
        "{ss ss sI sI sI sI so sb so}", "operation", attention ? "attention" : "matmul", "format",
        shape->format, "rows", (json_int_t)shape->rows, "cols", (json_int_t)shape->cols, "count",
        (json_int_t)shape->count, "tokens", (json_int_t)result->tokens, "knobs",
        printable("%s", result->knobs), "tuned", result->tuned, "error", figure(result->error));
    if (attention)
        json_object_update_new(problem,
                               json_pack("{ss sI sI}", "value_format",
                                         shape->value_format ? shape->value_format : shape->format,
                                         "value_cols", (json_int_t)shape->value_cols, "group",
                                         (json_int_t)shape->group));
    return problem;
}

json_t *timed_result_json(const bsk_result *result)
{
    const double seconds = result->seconds;
    json_t *problem = result_json(result);
    json_object_set_new(problem, "seconds", figure(seconds));
    json_object_set_new(problem, "default_seconds", figure(result->default_seconds));
    json_object_set_new(problem, "ceiling_seconds", figure(result->ceiling_seconds));
    json_object_set_new(problem, "gmac_per_second", ratio(1e-9 * result->products, seconds));
    json_object_set_new(problem, "gb_per_second", ratio(1e-9 * result->bytes, seconds));
    json_object_set_new(problem, "gain", ratio(result->default_seconds, seconds));
    json_object_set_new(problem, "ceiling_share", ratio(result->ceiling_seconds, seconds));
    json_object_set_new(problem, "provisional", json_boolean(result->provisional));
    return problem;
}

bool problem_is_attention(const json_t *problem)
{
    return text_of(problem, "value_format");
}

json_t *problem_format(const json_t *problem)
{
    const char *keys = text_of(problem, "format"), *values = text_of(problem, "value_format");
    return values && strcmp(keys, values) != 0 ? printable("%s,%s", keys, values)
                                               : json_string(keys);
}

json_t *problem_shape(const json_t *problem)
{
    const double rows = number_of(problem, "rows"), cols = number_of(problem, "cols");
    if (problem_is_attention(problem))
        return printable("%.0fx%.0fx%.0f", rows, number_of(problem, "group"), cols);
    return printable("%.0fx%.0f", rows, cols);
}
