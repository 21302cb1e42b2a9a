#include "cache/foreign.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "cache/rows.h"

/* Fuel is in thousands of SQLite's steps. A query's is twice what the most rows need. */
enum { STEPS_A_FUEL = 1000, OPENING_FUEL = 20, QUERY_FUEL = CACHE_MAX_FOREIGN_ROWS / 10 };
enum { LONGEST_VALUE = 1 << 14, MAX_SHARED_FILES = 256 };

static int is_out_of_fuel(void *file)
{
    return --((foreign_db *)file)->fuel < 0;
}

/* `choices` must be a plain table: no view, no virtual table and no computed column. */
static int admit(foreign_db *file)
{
    sqlite3 *db = file->db;
    store_harden(db);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_DQS_DML, 0, NULL);
    sqlite3_limit(db, SQLITE_LIMIT_LENGTH, LONGEST_VALUE);
    sqlite3_limit(db, SQLITE_LIMIT_SQL_LENGTH, LONGEST_VALUE);
    file->fuel = OPENING_FUEL;
    sqlite3_progress_handler(db, STEPS_A_FUEL, is_out_of_fuel, file);
    bool empty;
    int64_t computed;
    int code;
    if ((code = sqlite3_exec(db, "PRAGMA cell_size_check = 1; PRAGMA ignore_check_constraints = 1",
                             NULL, NULL, NULL)) ||
        (code = store_identify(db, &choices_schema, &empty)) || (code = empty ? STORE_ALIEN : 0) ||
        (code = store_ask_number(
             db, "SELECT count(*) FROM pragma_table_xinfo('choices') WHERE hidden", &computed)))
        return code;
    return computed ? SQLITE_ERROR : store_ask_number(db, SELECT_CHOICES " LIMIT 0", &computed);
}

/* Owns the handle and `name`, which may be NULL after a failure. */
static int wrap(int code, sqlite3 *db, char *name, foreign_db **file)
{
    if (!name || !(*file = malloc(sizeof **file))) {
        sqlite3_close(db);
        free(name);
        return SQLITE_NOMEM;
    }
    **file = (foreign_db){.db = db, .name = name};
    if (code || (code = admit(*file))) {
        foreign_close(*file);
        *file = NULL;
    }
    return code;
}

/* Owns the bytes, which came from SQLite's allocator. */
static int open_bytes(unsigned char *bytes, sqlite3_int64 size, const char *name, foreign_db **file)
{
    sqlite3 *db = NULL;
    int code =
        bytes ? sqlite3_open_v2(":memory:", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL)
              : SQLITE_NOMEM;
    if (code) {
        sqlite3_free(bytes);
    } else {
        /* Bytes 18 and 19 of the header ask for a write-ahead log, which memory cannot have. */
        if (size > 19 && bytes[18] == 2 && bytes[19] == 2)
            bytes[18] = bytes[19] = 1;
        code = sqlite3_deserialize(db, "main", bytes, size, size,
                                   SQLITE_DESERIALIZE_FREEONCLOSE | SQLITE_DESERIALIZE_READONLY);
    }
    return wrap(code, db, strdup(name), file);
}

static int open_file(const char *name, foreign_db **file)
{
    char path[PATH_MAX]; /* SQLite would take a relative "file:" for a URI */
    struct stat status;
    if (stat(name, &status) != 0)
        return STORE_SYSTEM - errno;
    if (!S_ISREG(status.st_mode))
        return STORE_NOT_A_FILE;
    if (status.st_size > CACHE_MAX_FOREIGN_BYTES)
        return STORE_TOO_LARGE;
    if (!realpath(name, path))
        return STORE_SYSTEM - errno;
    sqlite3 *db;
    int code = sqlite3_open_v2(path, &db, SQLITE_OPEN_READONLY | SQLITE_OPEN_NOMUTEX, NULL);
    if (code && sqlite3_system_errno(db))
        code = STORE_SYSTEM - sqlite3_system_errno(db);
    return wrap(code, db, strdup(name), file);
}

int foreign_open(const cache_source *source, foreign_db **file)
{
    *file = NULL;
    if (!source->bytes)
        return open_file(source->name, file);
    if (!source->size || source->size > CACHE_MAX_FOREIGN_BYTES)
        return source->size ? STORE_TOO_LARGE : STORE_ALIEN;
    unsigned char *bytes = sqlite3_malloc64(source->size);
    if (bytes)
        memcpy(bytes, source->bytes, source->size);
    return open_bytes(bytes, (sqlite3_int64)source->size, source->name, file);
}

int foreign_copy(sqlite3 *db, const char *name, foreign_db **copy)
{
    *copy = NULL;
    sqlite3_int64 size;
    unsigned char *bytes = sqlite3_serialize(db, "main", &size, 0);
    if (!bytes && size < 0)
        return sqlite3_errcode(db) ? sqlite3_errcode(db) : SQLITE_BUSY;
    return open_bytes(bytes, size, name, copy);
}

static bool take_verdict(sqlite3_stmt *row, void *out)
{
    *(bool *)out = sqlite3_stricmp((const char *)sqlite3_column_text(row, 0), "ok") == 0;
    return true;
}

int foreign_check(foreign_db *file)
{
    bool sound = false;
    int64_t rows = 0;
    int code;
    if ((code = foreign_read(file, &(store_statement){.sql = "PRAGMA quick_check(choices)"},
                             take_verdict, &sound)) ||
        (code = sound ? 0 : SQLITE_CORRUPT) ||
        (code = store_ask_number(file->db, "SELECT count(*) FROM choices", &rows)))
        return code;
    return rows > CACHE_MAX_FOREIGN_ROWS ? STORE_TOO_LARGE : SQLITE_OK;
}

int foreign_read(foreign_db *file, const store_statement *query, store_take *take, void *out)
{
    file->fuel = QUERY_FUEL;
    bool taken;
    return store_query(file->db, query, take, out, &taken);
}

void foreign_close(foreign_db *file)
{
    if (!file)
        return;
    store_close(file->db);
    free(file->name);
    free(file);
}

static void warn_of_shared(tuning_cache *cache, const char *path, const char *problem)
{
    store_warn(cache, cache->shared_warning, path, problem, "it is left out");
}

void shared_read(tuning_cache *cache, const store_statement *query, store_take *take, void *out)
{
    for (foreign_db **link = &cache->shared, *file; (file = *link);) {
        const int code = foreign_read(file, query, take, out);
        if (code) {
            warn_of_shared(cache, file->name, store_explain(code));
            *link = file->next;
            foreign_close(file);
        } else {
            link = &file->next;
        }
    }
}

/* A folder may hold other things too. */
static void share_file(tuning_cache *cache, const char *path, bool in_folder)
{
    foreign_db **link = &cache->shared;
    int count = 0;
    for (; *link; link = &(*link)->next)
        count++;
    const int code = count < MAX_SHARED_FILES ? foreign_open(&(cache_source){path}, link) : 0;
    const bool other = code == STORE_NOT_A_FILE || code == STORE_ALIEN || code == SQLITE_NOTADB ||
                       code == STORE_TOO_LARGE;
    if (count == MAX_SHARED_FILES)
        warn_of_shared(cache, path, "there are over 256 shared files");
    else if (code && !(in_folder && other))
        warn_of_shared(cache, path, store_explain(code));
}

static int is_visible(const struct dirent *entry)
{
    return entry->d_name[0] != '.';
}

static void share_path(tuning_cache *cache, const char *path)
{
    struct dirent **entries;
    const int count = scandir(path, &entries, is_visible, alphasort);
    if (count < 0) {
        if (errno == ENOTDIR)
            share_file(cache, path, false);
        else
            warn_of_shared(cache, path, strerror(errno));
        return;
    }
    for (int i = 0; i < count; i++) {
        char inside[2 * PATH_MAX];
        snprintf(inside, sizeof inside, "%s/%s", path, entries[i]->d_name);
        share_file(cache, inside, true);
        free(entries[i]);
    }
    free(entries);
}

void cache_share(tuning_cache *cache, const char *paths)
{
    for (size_t size; paths && *paths; paths += size + (paths[size] == ':')) {
        char path[PATH_MAX + 1];
        size = strcspn(paths, ":");
        snprintf(path, sizeof path, "%.*s", (int)size, paths);
        if (size)
            share_path(cache, path);
    }
}
