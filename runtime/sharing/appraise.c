#include "runtime/sharing/appraise.h"

#include <stdio.h>
#include <string.h>

#include "runtime/sharing/setting.h"

static const operation *operation_named(const char *name)
{
    const operation *op;
    for (int i = 0; (op = tuned_operation(i)) && strcmp(op->name, name) != 0; i++)
        continue;
    return op;
}

static bsk_choice in_public(const stored_choice *stored, const operation *op)
{
    const choice_key *key = &stored->key;
    bsk_choice choice = {
        .device = key->device,
        .operation = key->operation,
        .threads = (int)key->threads,
        .revision = (int)key->revision,
        .float_activations = strcmp(key->error_limit, FLOAT_ERROR_LIMIT) == 0,
        .result = {.shape = {stored->format, key->rows, key->cols, stored->uses,
                             op ? op->kind : BSK_MATMUL,
                             stored->value_format[0] ? stored->value_format : NULL, key->value_cols,
                             key->group_size},
                   .tokens = key->bucket,
                   .seconds = stored->seconds,
                   .default_seconds = stored->default_seconds,
                   .error = stored->error,
                   .tuned = stored->seconds > 0,
                   .provisional = stored->provisional},
        .budget = stored->effort,
        .stored_at = stored->stored_at,
        .origin = (bsk_origin)stored->origin,
        .candidates = (int)stored->candidates,
    };
    memcpy(choice.result.knobs, stored->knobs, sizeof stored->knobs);
    return choice;
}

static bsk_choice_state invalid(appraisal *a, const char *what, const char *detail)
{
    snprintf(a->flaw, sizeof a->flaw, "%s%s", what, detail);
    a->choice.flaw = a->flaw;
    return BSK_CHOICE_INVALID;
}

static bool are_listed(const knob_table *table, int bucket, const knob_set *knobs)
{
    for (int knob = 0; knob < table->count; knob++) {
        const int *value = knob_listed(table, knob, bucket);
        while (*value != KNOB_END && *value != knobs->value[knob])
            value++;
        if (*value == KNOB_END)
            return false;
    }
    return true;
}

/* Whether this context would look the choice up, with its thread count and error limit. */
static bool is_current(bsk_context *context, const stored_choice *stored, int bucket, appraisal *a)
{
    if (shape_key(context, &a->choice.result.shape, &a->shape.key))
        return false;
    a->space = shape_space(context, &a->shape, bucket);
    a->space.float_activations = a->choice.float_activations;
    choice_key key = problem_key(context, &a->space);
    key.threads = stored->key.threads;
    return cache_same_key(&key, &stored->key);
}

/* A key may add the variant that a setting chose to the name of its operation's layout. */
static bool has_layout(const choice_key *key, const operation *op)
{
    const size_t size = strcspn(key->layout, " ");
    return size == strlen(op->layout) && strncmp(key->layout, op->layout, size) == 0;
}

/* Another device's knobs can be held only against the template's table. */
static bsk_choice_state state_of(bsk_context *context, const stored_choice *stored,
                                 const operation *op, appraisal *a)
{
    static const char outside[] = "its knobs are outside the template's space: ";
    const choice_key *key = &stored->key;
    if (is_setting(key))
        return strcmp(key->device, setting_key(context, NULL).device) ? BSK_CHOICE_OTHER_DEVICE
                                                                      : BSK_CHOICE_READY;
    if (!op || op->revision != key->revision || !has_layout(key, op))
        return BSK_CHOICE_OTHER_VERSION;
    const int bucket = bucket_among(op->buckets, op->bucket_count, key->bucket);
    a->knobs = knobs_unset(op->knobs);
    if (!knobs_parse(op->knobs, stored->knobs, &a->knobs) ||
        !are_listed(op->knobs, bucket, &a->knobs))
        return invalid(a, outside, stored->knobs);
    if (strcmp(key->device, context->device_key) != 0)
        return BSK_CHOICE_OTHER_DEVICE;
    if (!is_current(context, stored, bucket, a))
        return BSK_CHOICE_OTHER_VERSION;
    if (!space_holds(&a->space, &a->knobs))
        return invalid(a, outside, stored->knobs);
    return stored->seconds > 0 || stored->origin != ORIGIN_HERE ? BSK_CHOICE_READY
                                                                : BSK_CHOICE_PENDING;
}

void appraise(bsk_context *context, const stored_choice *stored, const char *flaw, appraisal *a)
{
    const operation *op = operation_named(stored->key.operation);
    a->choice = in_public(stored, op);
    a->history = history_parse(stored->history);
    a->choice.steps = a->history.steps;
    a->choice.step_count = a->history.count;
    a->choice.state =
        flaw ? invalid(a, "it has a bad value in column ", flaw) : state_of(context, stored, op, a);
}

void appraise_successor(bsk_context *context, const stored_choice *stored, appraisal *a)
{
    const operation *op = operation_named(stored->key.operation);
    if (!op || (a->choice.state != BSK_CHOICE_PENDING && stored->key.revision >= op->revision))
        return;
    choice_key key = stored->key;
    key.revision = op->revision;
    if (!has_layout(&key, op))
        snprintf(key.layout, sizeof key.layout, "%s", op->layout);
    stored_choice successor;
    if (a->choice.state != BSK_CHOICE_INVALID &&
        cache_find_choice(context->cache, &key, NULL, NULL, &successor) && successor.seconds > 0)
        a->choice.state = BSK_CHOICE_SUPERSEDED;
}

bsk_status appraise_kernels(bsk_context *context, appraisal *a)
{
    if (a->choice.state != BSK_CHOICE_READY && a->choice.state != BSK_CHOICE_PENDING)
        return BSK_OK;
    problem_spec spec;
    const kernel_request request = space_request(&a->space, &a->knobs, &spec);
    kernel_entry *kernel;
    bsk_status status = BSK_OK;
    if (a->shape.key.operation->packer && (status = packer_ready(context, &a->shape.key, &kernel)))
        return status;
    if ((status = kernel_ready(context, &request, &kernel)) != BSK_NO_KERNEL)
        return status;
    a->choice.state = invalid(a, "", bsk_last_error());
    return BSK_OK;
}
