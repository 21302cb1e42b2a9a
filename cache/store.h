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

typedef struct foreign_db foreign_db;

enum { WARNING_SIZE = 3 * PATH_MAX };

struct tuning_cache {
    store choices, kernels;
    foreign_db *shared;
    bool holding;
    struct held_choice *held;
    cache_warn *warn;
    void *user;
    char warning[WARNING_SIZE], shared_warning[WARNING_SIZE]; /* each is given once */
    char scanned[PATH_MAX];                                   /* the last shared file */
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

/* Result codes besides SQLite's. The last is less an errno. */
enum {
    STORE_ALIEN = -1,
    STORE_NEWER = -2,
    STORE_NOT_A_FILE = -3,
    STORE_TOO_LARGE = -4,
    STORE_IN_THE_WAY = -5,
    STORE_REFUSED = -6,
    STORE_SYSTEM = -100,
};
const char *store_explain(int code);

/* Gets rows until it returns true. */
typedef bool store_take(sqlite3_stmt *row, void *out);

/* On any database. These return result codes. `take` and `taken` may be NULL. */
int store_bind(sqlite3_stmt *prepared, const store_value *values, int count);
int store_execute(sqlite3 *db, const store_statement *statement, store_take *take, void *out,
                  bool *taken);
/* Keeps the query prepared for the next time, until store_close(). `taken` may not be NULL. */
int store_query(sqlite3 *db, const store_statement *query, store_take *take, void *out,
                bool *taken);
/* Takes NULL. */
void store_close(sqlite3 *db);
int store_begin(sqlite3 *db);
/* Commits if there has been no error and the changes are wanted, and else rolls back. */
int store_end(sqlite3 *db, int code, bool wanted);
int store_ask_number(sqlite3 *db, const char *sql, int64_t *number);
void store_harden(sqlite3 *db);
int store_identify(sqlite3 *db, const store_schema *schema, bool *empty);
/* Makes the tables of a new database. Close it even on failure. */
int store_open(const char *path, const store_schema *schema, sqlite3 **db);

/* Unless `said`, which is one of the cache's two warnings, has been given already. */
void store_warn(tuning_cache *cache, char said[WARNING_SIZE], const char *path, const char *problem,
                const char *remedy);

/* Memory is asked first. Returns whether a row was taken. */
bool store_read(store *s, const store_statement *query, store_take *take, void *out);
/* Makes a change in the file, or else in memory. A change that fails must leave no trace. */
int store_change(store *s, int (*change)(sqlite3 *db, const void *work), const void *work);
void store_write(store *s, const store_statement *change);
/* Reads the whole file, so it is for when there is a reason to suspect it. */
void store_replace_if_damaged(store *s);
