/* Whole decoders: their results, their passes, and what they compile. */
#include "tests/graph/compare.h"

static const struct {
    const char *name;
    decoder_shape shape;
    int passes; /* in a layer */
} models[] = {
    {"plain", {"q8_0", "f16", 2, 96, 32, 6, 2, 160, 50}, 5},
    {"biased", {"q8_0", "q8_0", 2, 96, 64, 4, 1, 160, 50, .biases = true, .neox = true}, 5},
    {"normed", {"q8_0", "f16", 2, 96, 32, 6, 2, 160, 50, 0, 0, false, true, true, true}, 5},
    {"experts", {"q8_0", "f16", 2, 96, 32, 6, 2, 64, 50, 6, 3, false, true, false, true}, 12},
};

static char last_message[256];

static void note(void *user, bsk_log_level level, const char *message)
{
    if (level == BSK_LOG_PLAN)
        snprintf(last_message, sizeof last_message, "%s", message);
}

static sketch *decoder(bsk_context *context, decoder_shape shape, int tokens, int positions)
{
    sketch *s = sketch_make(context, random_bits(&test_random));
    sketch_decoder(s, &shape, tokens, positions);
    sketch_lay_out(s, REUSE_FIRST_FIT);
    return s;
}

static int64_t compiled(bsk_context *context)
{
    bsk_device_info device;
    EXPECT_OK(bsk_device_describe(context, &device));
    return device.compiled;
}

static void decoders_match_the_reference_and_compile_once(void **state)
{
    static const int tokens[] = {2, 1, 5, 19, 131};
    bsk_context *context =
        open_context((bsk_context_params){.threads = 3, .float_activations = true});
    for (int m = 0; m < COUNT(models); m++) {
        int64_t after_first = 0;
        for (int i = 0; i < COUNT(tokens); i++) {
            sketch *s = decoder(context, models[m].shape, tokens[i], tokens[i] + 37 * i);
            expect_as_reference(s, 2e-3, false, models[m].name);
            after_first = i ? after_first : compiled(context);
            EXPECT(compiled(context) == after_first, "%s compiles again for %d tokens",
                   models[m].name, tokens[i]);
            sketch_free(s);
        }
    }
    bsk_context_destroy(context);
}

static void rounded_activations_stay_close(void **state)
{
    bsk_context *context = open_context((bsk_context_params){.threads = 2});
    for (int tokens = 1; tokens < 200; tokens *= 11) {
        sketch *s = decoder(context, models[0].shape, tokens, tokens + 20);
        expect_as_reference(s, 0.15, false, "rounded");
        sketch_free(s);
    }
    bsk_context_destroy(context);
}

static int passes_of(bsk_context *context, decoder_shape shape, int layers)
{
    shape.layers = layers;
    sketch *s = decoder(context, shape, 3, 8);
    run_nodes(s, 0, s->node_count);
    sketch_free(s);
    EXPECT_WORDS(last_message, " nodes in ");
    return (int)strtol(strstr(last_message, " in ") + 4, NULL, 10);
}

static void the_log_shows_few_passes_in_a_layer(void **state)
{
    setenv("BESPOKE_LOG", "plan", 1);
    bsk_context *context =
        open_context((bsk_context_params){.float_activations = true, .log = note});
    unsetenv("BESPOKE_LOG");
    for (int m = 0; m < COUNT(models); m++) {
        const int passes =
            passes_of(context, models[m].shape, 3) - passes_of(context, models[m].shape, 2);
        EXPECT(passes == models[m].passes, "a %s layer takes %d passes", models[m].name, passes);
    }
    bsk_context_destroy(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(decoders_match_the_reference_and_compile_once),
        cmocka_unit_test(rounded_activations_stay_close),
        cmocka_unit_test(the_log_shows_few_passes_in_a_layer)};
    return RUN_TESTS(tests);
}
