/* Databases of choices that are not trusted. They are only read, no SQL of theirs is run, and each
 * query has a bounded number of steps. */
#pragma once

#include "cache/exchange.h"
#include "cache/store.h"

struct foreign_db {
    struct foreign_db *next;
    sqlite3 *db;
    char *name;
    int fuel;
};

/* These return a result code for store_explain(). On failure there is nothing to close. */
int foreign_open(const cache_source *source, foreign_db **file);
/* A copy in memory, so that a slow reader holds no lock. */
int foreign_copy(sqlite3 *db, const char *name, foreign_db **copy);
/* Checks the structure of the table of choices, and counts its rows. */
int foreign_check(foreign_db *file);
int foreign_read(foreign_db *file, const store_statement *query, store_take *take, void *out);
/* Takes NULL. */
void foreign_close(foreign_db *file);

/* Asks each shared file. One that fails is reported and dropped. */
void shared_read(tuning_cache *cache, const store_statement *query, store_take *take, void *out);
