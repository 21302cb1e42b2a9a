/* kernels.db: compiled binaries that passed their check. It is disposable. */
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "cache/store.h"

const store_schema kernels_schema = {
    .file = "kernels.db",
    .application_id = 0x42534b4b, /* "BSKK" */
    .version = 1,
    .tables =
        "CREATE TABLE IF NOT EXISTS kernels ("
        "key TEXT, device TEXT, error REAL, checksum BLOB, binary BLOB, UNIQUE (key, device))",
    .holds_code = true,
};

typedef struct {
    const char *key;
    void *binary;
    size_t size;
    double error;
} kernel_row;

/* Covers the key, so that a damaged index cannot hand out another row's code. */
static XXH64_canonical_t checksum_of(const char *key, const void *binary, size_t size)
{
    XXH64_canonical_t checksum;
    XXH64_canonicalFromHash(&checksum,
                            XXH3_64bits_withSeed(binary, size, XXH3_64bits(key, strlen(key))));
    return checksum;
}

static bool take_kernel(sqlite3_stmt *row, void *out)
{
    kernel_row *k = out;
    const void *stored = sqlite3_column_blob(row, 1), *binary = sqlite3_column_blob(row, 2);
    if (!stored || !binary || sqlite3_column_bytes(row, 1) != sizeof(XXH64_canonical_t))
        return false;
    k->size = (size_t)sqlite3_column_bytes(row, 2);
    k->error = sqlite3_column_double(row, 0);
    const XXH64_canonical_t checksum = checksum_of(k->key, binary, k->size);
    if (memcmp(stored, checksum.digest, sizeof checksum.digest) != 0 ||
        !(k->binary = malloc(k->size)))
        return false;
    memcpy(k->binary, binary, k->size);
    return true;
}

void *cache_find_kernel(tuning_cache *cache, const char *key, const char *device, size_t *size,
                        double *error)
{
    kernel_row row = {.key = key};
    store_read(&cache->kernels,
               STATEMENT("SELECT error, checksum, binary FROM kernels WHERE key = ? AND device = ?",
                         {.text = key}, {.text = device}),
               take_kernel, &row);
    *size = row.size;
    *error = row.error;
    return row.binary;
}

void cache_store_kernel(tuning_cache *cache, const char *key, const char *device,
                        const void *binary, size_t size, double error)
{
    const XXH64_canonical_t checksum = checksum_of(key, binary, size);
    store_write(&cache->kernels, STATEMENT("REPLACE INTO kernels VALUES (?, ?, ?, ?, ?)",
                                           {.text = key}, {.text = device}, {.number = error},
                                           {.blob = &checksum, .size = sizeof checksum},
                                           {.blob = binary, .size = size}));
    store_write(&cache->kernels,
                STATEMENT("DELETE FROM kernels WHERE rowid IN (SELECT id FROM (SELECT rowid AS id, "
                          "sum(length(binary)) OVER (ORDER BY rowid DESC) AS newer FROM kernels) "
                          "WHERE newer > ?)",
                          {.number = CACHE_KERNEL_BYTES}));
}

void cache_keep_kernels(tuning_cache *cache, const char *prefix)
{
    store_write(&cache->kernels,
                STATEMENT("DELETE FROM kernels WHERE instr(key, ?) != 1", {.text = prefix}));
    store_write(&cache->kernels, &(store_statement){.sql = "VACUUM"});
}
