/* One SQLite file, with a database in memory for what the file cannot take. */
#pragma once

#include <limits.h>
#include <sqlite3.h>

#include "cache/cache.h"

typedef struct {
    const char *file;
    int application_id, version;
    const char *tables;
    bool holds_code; /* then only a file that nobody else can write is used */
} store_schema;

typedef struct {
    const store_schema *schema;
    tuning_cache *owner;
    char path[PATH_MAX];
    sqlite3 *disk, *memory; /* either may be NULL */
    bool read_only;
} store;

struct tuning_cache {
    store choices, kernels;
    cache_warn *warn;
    void *user;
    bool warned;
};

extern const store_schema choices_schema, kernels_schema;

/* A statement's parameter: text, else a blob, else a number. Integers below 2^53 stay exact. */
typedef struct {
    const char *text;
    const void *blob;
    size_t size;
    double number;
} store_value;

typedef struct {
    const char *sql;
    const store_value *values;
    int value_count;
} store_statement;

#define STATEMENT(sql, ...)                                                                        \
    (&(store_statement){sql, (const store_value[]){__VA_ARGS__},                                   \
                        sizeof((const store_value[]){__VA_ARGS__}) / sizeof(store_value)})

/* Hands rows to `take` until it returns that one is sound. Memory is asked first. */
bool store_read(store *s, const store_statement *query, bool (*take)(sqlite3_stmt *row, void *out),
                void *out);
void store_write(store *s, const store_statement *change);
