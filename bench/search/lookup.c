/* Prints the median seconds to open the cache in a folder and look one choice up, for each of a
 * sample of its keys. */
#include <err.h>
#include <stdio.h>

#include "cache/exchange.h"
#include "runtime/base.h"
#include "tuner/tuner.h"

enum { SAMPLES = 101, STRIDE = 97 };

static choice_key keys[SAMPLES];

static void give_up(void *user, const char *message)
{
    errx(1, "%s", message);
}

static cache_verdict sample_key(cache_job *job, const stored_choice *choice, const char *flaw)
{
    if (job->taken < SAMPLES || job->taken % STRIDE == 0)
        keys[job->taken % SAMPLES] = choice->key;
    return VERDICT_TAKE;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        errx(2, "Usage: lookup FOLDER");
    tuning_cache *cache = cache_open(argv[1], give_up, NULL);
    cache_job job = {.judge = sample_key};
    if (!cache || !cache_scan(cache, &job) || job.taken < SAMPLES)
        errx(1, "the cache needs %d sound rows", SAMPLES);
    cache_close(cache);
    double seconds[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        stored_choice choice;
        const double start = seconds_now();
        cache = cache_open(argv[1], give_up, NULL);
        if (!cache || !cache_find_choice(cache, &keys[i], NULL, NULL, &choice))
            errx(1, "a stored choice was not found");
        seconds[i] = seconds_now() - start;
        cache_close(cache);
    }
    printf("%g\n", tuner_median(seconds, SAMPLES));
    return 0;
}
