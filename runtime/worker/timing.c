#include "runtime/worker/timing.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "runtime/worker/reference.h"
#include "templates/probe.h"

static const int64_t fewest_streamed = 192 << 20, most_streamed = 512 << 20; /* bytes */
static const int64_t longest_row = 32768, most_tokens = 1024, most_outputs = 16 << 20;
static const int64_t pattern_elements = 8192;
static const double shortest_sample = 2e-3;

size_t streamed_bytes(int64_t cache_bytes)
{
    return (size_t)min_i64(max_i64(4 * cache_bytes, fewest_streamed), most_streamed);
}

static bsk_status reserve_weights(timing_data *data, int64_t cache_bytes)
{
    return buffer_reserve(&data->weights, streamed_bytes(cache_bytes));
}

/* Any run of whole packed blocks is a matrix, so one random panel is repeated for all shapes. */
static bsk_status fill_weights(timing_data *data, const matmul_plan *plan, int64_t cache_bytes)
{
    const weight_format *format = plan->layout->traits.format;
    if (data->filled_for == format->hash)
        return BSK_OK;
    const int64_t block = plan->layout->elements;
    packed_matrix panel = {plan->layout, plan->lanes, plan->lanes, pattern_elements / block * block,
                           NULL};
    const int64_t blocks = panel.rows * panel.cols / format->elements;
    uint8_t *file = malloc((size_t)(blocks * format->bytes));
    const bsk_status status = file ? reserve_weights(data, cache_bytes) : OUT_OF_MEMORY();
    if (!status) {
        const size_t size = matrix_bytes(&panel);
        panel.bytes = data->weights.bytes;
        random_blocks(&(random_source){.state = 1}, format, blocks, file);
        reference_pack(&panel, file);
        for (size_t at = size; at < data->weights.size; at += size)
            memcpy(panel.bytes + at, panel.bytes,
                   (size_t)min_i64((int64_t)size, (int64_t)(data->weights.size - at)));
        data->filled_for = format->hash;
        data->next = 0;
    }
    free(file);
    return status;
}

static bsk_status fill_activations(timing_data *data, size_t inputs, size_t outputs)
{
    if (outputs * sizeof(float) > data->output.size) {
        if (buffer_reserve(&data->output, outputs * sizeof(float)))
            return BSK_NO_MEMORY;
        memset(data->output.bytes, 0, data->output.size); /* page faults stay out of the timing */
    }
    if (inputs <= data->input_filled)
        return BSK_OK;
    if (buffer_reserve(&data->input, inputs * sizeof(float)))
        return BSK_NO_MEMORY;
    random_source random = {2};
    for (size_t i = 0; i < inputs; i++)
        ((float *)(void *)data->input.bytes)[i] = (float)random_normal(&random);
    data->input_filled = inputs;
    return BSK_OK;
}

/* The part of the request's matrix that is timed. Below 8 tokens, bytes cost as 8 tokens would. */
static packed_matrix timed_part(const timing_data *data, const matmul_plan *plan,
                                const worker_request *request, int64_t tokens)
{
    enum { ROW_UNIT = 96 }; /* whole tiles of every width */
    packed_matrix part = {plan->layout, plan->lanes, 0, request->sizes.cols, NULL};
    if (part.cols > longest_row)
        part.cols = longest_row / plan->layout->elements * plan->layout->elements;
    int64_t rows = (int64_t)(request->effort * request->threads) / part.cols / max_i64(tokens, 8);
    rows = max_i64(rows, (int64_t)ROW_UNIT * request->threads);
    rows = min_i64(rows, (int64_t)data->weights.size / 2 / matrix_panel_bytes(&part) * plan->lanes);
    rows = min_i64(rows, most_outputs / tokens);
    part.rows = min_i64(request->sizes.rows, rows / ROW_UNIT * ROW_UNIT);
    return part;
}

typedef struct {
    long preemptions;
    double seconds; /* on all cores */
} process_use;

static process_use use_so_far(void)
{
    struct rusage usage;
    struct timeval total;
    getrusage(RUSAGE_SELF, &usage);
    timeradd(&usage.ru_utime, &usage.ru_stime, &total);
    return (process_use){usage.ru_nivcsw, (double)total.tv_sec + (double)total.tv_usec * 1e-6};
}

static void nothing(void *work, int thread)
{
}

void time_calls(thread_pool *pool, void (*run)(void *user), void *user, worker_reply *reply)
{
    pool_run(pool, nothing, NULL);
    const process_use before = use_so_far();
    const double start = seconds_now();
    double calls = 0, elapsed;
    do {
        run(user);
        calls++;
    } while ((elapsed = seconds_now() - start) < shortest_sample);
    const process_use after = use_so_far();
    reply->preempted = after.preemptions > before.preemptions &&
                       after.seconds - before.seconds < 0.8 * elapsed * pool_threads(pool);
    reply->seconds = elapsed / calls;
}

typedef struct {
    thread_pool *pool;
    const matmul_workspace *space;
    const matmul_kernel *kernel;
    const matmul_call *call;
    timing_data *data;
    packed_matrix *part;
} rotation;

static void multiply_next(void *user)
{
    const rotation *r = user;
    if (r->data->next + matrix_bytes(r->part) > r->data->weights.size)
        r->data->next = 0;
    r->part->bytes = r->data->weights.bytes + r->data->next;
    r->data->next += matrix_bytes(r->part);
    launch_matmul(r->pool, r->space, r->kernel, r->call);
}

bsk_status time_matmul(thread_pool *pool, matmul_workspace *space, timing_data *data,
                       const matmul_kernel *kernel, const worker_request *request,
                       worker_reply *reply)
{
    const int64_t tokens = min_i64(request->tokens, most_tokens);
    bsk_status status = fill_weights(data, &kernel->plan, request->cache_bytes);
    if (status)
        return status;
    packed_matrix part = timed_part(data, &kernel->plan, request, tokens);
    if ((status =
             fill_activations(data, (size_t)(tokens * part.cols), (size_t)(tokens * part.rows))) ||
        (status = workspace_reserve(space, &kernel->plan, part.cols, pool_threads(pool))))
        return status;
    const matmul_call call = {&part,
                              (float *)(void *)data->input.bytes,
                              (float *)(void *)data->output.bytes,
                              tokens,
                              part.cols,
                              part.rows};

    rotation turns = {pool, space, kernel, &call, data, &part};
    time_calls(pool, multiply_next, &turns, reply);
    reply->seconds *= (double)request->sizes.rows / (double)part.rows *
                      (double)request->sizes.cols / (double)part.cols * (double)request->tokens /
                      (double)tokens;
    return BSK_OK;
}

/* A probe's turns, shared among the threads. Turn t starts at data + t * turn_bytes. */
typedef struct {
    kernel_function *probe;
    const uint8_t *data;
    int64_t turns, turn_bytes, trips, gap, step, ahead;
    atomic_int_fast64_t next;
} probe_work;

static void run_probe(void *work, int thread)
{
    probe_work *w = work;
    uint8_t result[IR_MAX_LANES];
    for (int64_t turn; (turn = w->next++) < w->turns;)
        w->probe((kernel_arg[PROBE_ARGS]){[PROBE_DATA].pointer = w->data + turn * w->turn_bytes,
                                          [PROBE_TRIPS].number = w->trips,
                                          [PROBE_GAP].number = w->gap,
                                          [PROBE_STEP].number = w->step,
                                          [PROBE_AHEAD].number = w->ahead,
                                          [PROBE_RESULT].pointer = result});
}

/* Trips a second, in the best of a few runs. */
static double trip_rate(thread_pool *pool, probe_work *work, int runs)
{
    double best = 0;
    for (int run = 0; run < runs; run++) {
        work->next = 0;
        const double start = seconds_now();
        pool_run(pool, run_probe, work);
        best = fmax(best, (double)(work->turns * work->trips) / (seconds_now() - start));
    }
    return best;
}

/* The best over one stream a thread and several, and over prefetch distances. */
static double read_rate(thread_pool *pool, const page_buffer *buffer, kernel_function *read)
{
    enum {
        TRIP = PROBE_STREAMS * PROBE_LINE,
        TRIPS = 2051
    }; /* odd, so streams differ in cache set */
    double best = 0;
    for (int ahead = 0; ahead <= 2048; ahead = ahead ? 2 * ahead : 512) {
        for (int apart = 0; apart < 2; apart++) {
            probe_work work = {.probe = read,
                               .data = buffer->bytes,
                               .turn_bytes = (int64_t)TRIP * TRIPS,
                               .trips = TRIPS,
                               .gap = apart ? PROBE_LINE * TRIPS : PROBE_LINE,
                               .step = apart ? PROBE_LINE : TRIP,
                               .ahead = ahead};
            work.turns = (int64_t)buffer->size / work.turn_bytes;
            best = fmax(best, trip_rate(pool, &work, 2) * TRIP);
        }
    }
    return best;
}

static double product_rate(thread_pool *pool, kernel_function *probe, int products_a_vector)
{
    float ones[PROBE_PRODUCTS * IR_MAX_LANES / 4];
    for (size_t i = 0; i < sizeof ones / sizeof *ones; i++)
        ones[i] = 1;
    probe_work work = {.probe = probe,
                       .data = (const uint8_t *)ones,
                       .turns = 64 * (int64_t)pool_threads(pool),
                       .trips = 5000};
    return trip_rate(pool, &work, 5) * PROBE_PRODUCTS * products_a_vector;
}

bsk_status measure_ceilings(thread_pool *pool, timing_data *data, const code_module *probes,
                            int vector_bytes, int64_t cache_bytes, bsk_ceilings *ceilings)
{
    const bsk_status status = reserve_weights(data, cache_bytes);
    if (status)
        return status;
    if (!data->filled_for) /* untouched pages would all be one page of zeros */
        memset(data->weights.bytes, 1, data->weights.size);
    ceilings->read_bytes = read_rate(pool, &data->weights, module_function(probes, "read"));
    ceilings->integer_products =
        product_rate(pool, module_function(probes, "integers"), vector_bytes);
    ceilings->float_products =
        product_rate(pool, module_function(probes, "floats"), vector_bytes / 4);
    return BSK_OK;
}
