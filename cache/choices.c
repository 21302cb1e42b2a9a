/* tuning.db: winners and ceilings. It holds no code. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "cache/store.h"

#define KEY_COLUMNS                                                                                \
    "device, error_limit, operation, layout, format_hash, revision, bucket, threads, rows, cols"
#define SAME_PROBLEM_KIND                                                                          \
    "device = ?1 AND error_limit = ?2 AND operation = ?3 AND layout = ?4 AND format_hash = ?5 "    \
    "AND revision = ?6 AND bucket = ?7"
#define VALUE_COLUMNS "knobs, format_name, seconds, default_seconds, error, effort, provisional"
#define SELECT_CHOICE                                                                              \
    "SELECT " VALUE_COLUMNS ", threads, rows, cols FROM choices WHERE " SAME_PROBLEM_KIND
#define KEY_VALUES(key, hash)                                                                      \
    {.text = (key)->device}, {.text = (key)->error_limit}, {.text = (key)->operation},             \
        {.text = (key)->layout}, {.text = (hash)}, {.number = (key)->revision},                    \
        {.number = (key)->bucket}, {.number = (key)->threads}, {.number = (double)(key)->rows},    \
    {                                                                                              \
        .number = (double)(key)->cols                                                              \
    }

const store_schema choices_schema = {
    .file = "tuning.db",
    .application_id = 0x42534b54, /* "BSKT" */
    .version = 1,
    .tables = "CREATE TABLE IF NOT EXISTS choices ("
              "device TEXT, error_limit TEXT, operation TEXT, layout TEXT, format_hash TEXT, "
              "revision INTEGER, bucket INTEGER, threads INTEGER, rows INTEGER, cols INTEGER, "
              "knobs TEXT, format_name TEXT, seconds REAL, default_seconds REAL, error REAL, "
              "effort REAL, provisional INTEGER, PRIMARY KEY (" KEY_COLUMNS ")) WITHOUT ROWID;"
              "CREATE TABLE IF NOT EXISTS ceilings ("
              "device TEXT, threads INTEGER, read_bytes REAL, integer_products REAL, "
              "float_products REAL, PRIMARY KEY (device, threads)) WITHOUT ROWID",
};

typedef struct {
    char text[17];
} hash_text;

static hash_text hash_of(const choice_key *key)
{
    hash_text hash;
    snprintf(hash.text, sizeof hash.text, "%016" PRIx64, key->format_hash);
    return hash;
}

typedef struct {
    choice_key *key;
    stored_choice *choice;
} choice_row;

static bool take_text(sqlite3_stmt *row, int column, char *text, size_t size)
{
    const unsigned char *value = sqlite3_column_text(row, column);
    return value && snprintf(text, size, "%s", (const char *)value) < (int)size;
}

static bool take_amount(sqlite3_stmt *row, int column, double *amount)
{
    *amount = sqlite3_column_double(row, column);
    return isfinite(*amount) && *amount >= 0;
}

static bool take_choice(sqlite3_stmt *row, void *out)
{
    const choice_row *into = out;
    stored_choice *c = into->choice;
    c->provisional = sqlite3_column_int(row, 6);
    into->key->threads = sqlite3_column_int(row, 7);
    into->key->rows = sqlite3_column_int64(row, 8);
    into->key->cols = sqlite3_column_int64(row, 9);
    return take_text(row, 0, c->knobs, sizeof c->knobs) &&
           take_text(row, 1, c->format_name, sizeof c->format_name) &&
           take_amount(row, 2, &c->seconds) && take_amount(row, 3, &c->default_seconds) &&
           take_amount(row, 4, &c->error) && take_amount(row, 5, &c->effort);
}

static bool find(tuning_cache *cache, const char *sql, const choice_key *key, choice_key *found,
                 stored_choice *choice)
{
    const hash_text hash = hash_of(key);
    *found = *key;
    return store_read(&cache->choices, STATEMENT(sql, KEY_VALUES(key, hash.text)), take_choice,
                      &(choice_row){found, choice});
}

bool cache_find_choice(tuning_cache *cache, const choice_key *key, stored_choice *choice)
{
    choice_key found;
    return find(cache, SELECT_CHOICE " AND threads = ?8 AND rows = ?9 AND cols = ?10", key, &found,
                choice);
}

bool cache_find_nearest(tuning_cache *cache, const choice_key *key, choice_key *found,
                        stored_choice *choice)
{
    return find(cache,
                SELECT_CHOICE
                " AND seconds > 0 ORDER BY "
                "2 * max(cols / ?10, ?10 / cols) + max(rows / ?9, ?9 / rows), abs(threads - ?8)",
                key, found, choice);
}

void cache_store_choice(tuning_cache *cache, const choice_key *key, const stored_choice *choice,
                        bool force)
{
    const hash_text hash = hash_of(key);
    store_write(
        &cache->choices,
        STATEMENT("INSERT INTO choices VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
                  "ON CONFLICT DO UPDATE SET (" VALUE_COLUMNS
                  ") = (?11, ?12, ?13, ?14, ?15, ?16, ?17) "
                  "WHERE ?18 OR effort < ?16",
                  KEY_VALUES(key, hash.text), {.text = choice->knobs},
                  {.text = choice->format_name}, {.number = choice->seconds},
                  {.number = choice->default_seconds}, {.number = choice->error},
                  {.number = choice->effort}, {.number = choice->provisional}, {.number = force}));
}

static bool take_ceilings(sqlite3_stmt *row, void *out)
{
    stored_ceilings *c = out;
    return take_amount(row, 0, &c->read_bytes) && take_amount(row, 1, &c->integer_products) &&
           take_amount(row, 2, &c->float_products) &&
           c->read_bytes * c->integer_products * c->float_products > 0;
}

bool cache_find_ceilings(tuning_cache *cache, const char *device, int threads,
                         stored_ceilings *ceilings)
{
    return store_read(&cache->choices,
                      STATEMENT("SELECT read_bytes, integer_products, float_products FROM ceilings "
                                "WHERE device = ? AND threads = ?",
                                {.text = device}, {.number = threads}),
                      take_ceilings, ceilings);
}

void cache_store_ceilings(tuning_cache *cache, const char *device, int threads,
                          const stored_ceilings *ceilings)
{
    store_write(&cache->choices,
                STATEMENT("REPLACE INTO ceilings VALUES (?, ?, ?, ?, ?)", {.text = device},
                          {.number = threads}, {.number = ceilings->read_bytes},
                          {.number = ceilings->integer_products},
                          {.number = ceilings->float_products}));
}
