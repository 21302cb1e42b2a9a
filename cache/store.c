#include "cache/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "cache/foreign.h"

enum { LOCK_WAIT_MS = 3000 };

const char *store_explain(int code)
{
    switch (code) {
    case STORE_ALIEN: return "it is not one of Bespoke's tuning files";
    case STORE_NEWER: return "it has a newer schema than this version of Bespoke knows";
    case STORE_NOT_A_FILE: return "it is not a regular file";
    case STORE_TOO_LARGE: return "it is past the limit of 256 MiB and 500,000 choices";
    case STORE_IN_THE_WAY: return "it exists, and is not an earlier export";
    case SQLITE_ERROR: return "its tables are not Bespoke's";
    case SQLITE_INTERRUPT: return "it takes too many steps to read";
    default: return code < STORE_SYSTEM ? strerror(STORE_SYSTEM - code) : sqlite3_errstr(code);
    }
}

void store_warn(tuning_cache *cache, char said[WARNING_SIZE], const char *path, const char *problem,
                const char *remedy)
{
    if (said[0])
        return;
    snprintf(said, WARNING_SIZE, "%scache %s: %s; %s", said == cache->warning ? "" : "shared ",
             path, problem, remedy);
    cache->warn(cache->user, said);
}

static void warn_unusable(tuning_cache *cache, const char *path, const char *problem)
{
    store_warn(cache, cache->warning, path, problem, "working from memory");
}

int store_bind(sqlite3_stmt *prepared, const store_value *values, int count)
{
    int code = SQLITE_OK;
    for (int i = 0; code == SQLITE_OK && i < count; i++) {
        const store_value *value = &values[i];
        if (value->text)
            code = sqlite3_bind_text(prepared, i + 1, value->text, -1, SQLITE_STATIC);
        else if (value->blob)
            code = sqlite3_bind_blob64(prepared, i + 1, value->blob, value->size, SQLITE_STATIC);
        else
            code = sqlite3_bind_double(prepared, i + 1, value->number);
    }
    return code;
}

/* Resets the statement, which ends its lock on the file. */
static int run_prepared(sqlite3_stmt *prepared, const store_statement *statement, store_take *take,
                        void *out, bool *taken)
{
    int code = store_bind(prepared, statement->values, statement->value_count);
    if (!code)
        while ((code = sqlite3_step(prepared)) == SQLITE_ROW && take && !take(prepared, out))
            continue;
    *taken = code == SQLITE_ROW;
    sqlite3_reset(prepared);
    return code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code;
}

int store_execute(sqlite3 *db, const store_statement *statement, store_take *take, void *out,
                  bool *taken)
{
    sqlite3_stmt *prepared;
    bool unused;
    int code = sqlite3_prepare_v2(db, statement->sql, -1, &prepared, NULL);
    if (!code)
        code = run_prepared(prepared, statement, take, out, taken ? taken : &unused);
    sqlite3_finalize(prepared);
    return code;
}

int store_query(sqlite3 *db, const store_statement *query, store_take *take, void *out, bool *taken)
{
    sqlite3_stmt *prepared = sqlite3_next_stmt(db, NULL);
    while (prepared &&
           (sqlite3_stmt_busy(prepared) || strcmp(sqlite3_sql(prepared), query->sql) != 0))
        prepared = sqlite3_next_stmt(db, prepared);
    const int code = prepared ? SQLITE_OK : sqlite3_prepare_v2(db, query->sql, -1, &prepared, NULL);
    return code ? code : run_prepared(prepared, query, take, out, taken);
}

void store_close(sqlite3 *db)
{
    for (sqlite3_stmt *prepared; db && (prepared = sqlite3_next_stmt(db, NULL));)
        sqlite3_finalize(prepared);
    sqlite3_close(db);
}

int store_begin(sqlite3 *db)
{
    return sqlite3_exec(db, "BEGIN IMMEDIATE", NULL, NULL, NULL);
}

int store_end(sqlite3 *db, int code, bool wanted)
{
    if (!code && wanted)
        code = sqlite3_exec(db, "COMMIT", NULL, NULL, NULL);
    if (!sqlite3_get_autocommit(db))
        sqlite3_exec(db, "ROLLBACK", NULL, NULL, NULL);
    return code;
}

static bool take_number(sqlite3_stmt *row, void *out)
{
    *(int64_t *)out = sqlite3_column_int64(row, 0);
    return true;
}

int store_ask_number(sqlite3 *db, const char *sql, int64_t *number)
{
    *number = 0;
    return store_execute(db, &(store_statement){.sql = sql}, take_number, number, NULL);
}

void store_harden(sqlite3 *db)
{
    sqlite3_busy_timeout(db, LOCK_WAIT_MS);
    sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    sqlite3_drop_modules(db, NULL); /* so every statement on it is ours to finalize */
}

static bool take_identity(sqlite3_stmt *row, void *out)
{
    for (int i = 0; i < 3; i++)
        ((int *)out)[i] = sqlite3_column_int(row, i);
    return true;
}

int store_identify(sqlite3 *db, const store_schema *schema, bool *empty)
{
    static const store_statement query = {
        .sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
               "FROM pragma_application_id, pragma_user_version"};
    int found[3] = {0};
    const int code = store_execute(db, &query, take_identity, found, NULL);
    *empty = code == SQLITE_OK && !found[0] && !found[1] && !found[2];
    if (code != SQLITE_OK || *empty)
        return code;
    if (found[0] != schema->application_id || found[1] < schema->version)
        return STORE_ALIEN;
    return found[1] == schema->version ? SQLITE_OK : STORE_NEWER;
}

/* The journal stays in its default mode, because WAL does not work on network mounts. */
int store_open(const char *path, const store_schema *schema, sqlite3 **db)
{
    bool empty = false;
    int code = sqlite3_open_v2(
        path, db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, NULL);
    if (code != SQLITE_OK)
        return code;
    store_harden(*db);
    code = store_identify(*db, schema, &empty);
    if (!empty)
        return code;
    char *script = sqlite3_mprintf(
        "BEGIN IMMEDIATE; %s; PRAGMA application_id = %d; PRAGMA user_version = %d; COMMIT",
        schema->tables, schema->application_id, schema->version);
    code = script ? sqlite3_exec(*db, script, NULL, NULL, NULL) : SQLITE_NOMEM;
    sqlite3_free(script);
    return code;
}

static bool is_private(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && status.st_uid == geteuid() &&
           !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static void close_disk(store *s)
{
    store_close(s->disk);
    s->disk = NULL;
}

static bool set_aside(store *s, int code)
{
    char aside[PATH_MAX + 64], remedy[sizeof aside + 32];
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(aside, sizeof aside, "%s.damaged-%lld.%09ld", s->path, (long long)now.tv_sec,
             now.tv_nsec);
    snprintf(remedy, sizeof remedy, "it is kept as %s", aside);
    if (rename(s->path, aside) != 0)
        return false;
    store_warn(s->owner, s->owner->warning, s->path, store_explain(code), remedy);
    return true;
}

/* A damaged file gives way to a new one. After any other failure the file is left alone. */
static void recover(store *s, int code, bool writing)
{
    /* Our statements are right, so a plain error means that the file's tables are not. */
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
        int moved = 0; /* then another process has set it aside, and the new file must stay */
        sqlite3_file_control(s->disk, "main", SQLITE_FCNTL_HAS_MOVED, &moved);
        close_disk(s);
        writing = false;
        if ((moved || set_aside(s, code)) &&
            (code = store_open(s->path, s->schema, &s->disk)) == SQLITE_OK)
            return;
    }
    warn_unusable(s->owner, s->path, store_explain(code));
    s->read_only = true;
    if (!writing)
        close_disk(s);
}

static void open_store(store *s, const char *folder)
{
    if (snprintf(s->path, sizeof s->path, "%s/%s", folder, s->schema->file) >=
        (int)sizeof s->path) {
        warn_unusable(s->owner, folder, strerror(ENAMETOOLONG));
        return;
    }
    /* SQLite makes files with mode 0644 at most, whatever the umask. */
    if (s->schema->holds_code &&
        !(is_private(folder) && (access(s->path, F_OK) != 0 || is_private(s->path)))) {
        warn_unusable(s->owner, s->path,
                      "it would hold code, and another user owns or can write it or its folder");
        return;
    }
    const int code = store_open(s->path, s->schema, &s->disk);
    if (code != SQLITE_OK)
        recover(s, code, false);
}

static bool make_folders(const char *folder)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/", folder);
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(path, 0700) != 0 && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

tuning_cache *cache_open(const char *folder, cache_warn *warn, void *user)
{
    tuning_cache *cache = calloc(1, sizeof *cache);
    if (!cache)
        return NULL;
    *cache = (tuning_cache){.choices = {&choices_schema, cache},
                            .kernels = {&kernels_schema, cache},
                            .warn = warn,
                            .user = user};
    char absolute[PATH_MAX]; /* SQLite would take a relative "file:" for a URI */
    if (!folder) {
        warn_unusable(cache, "folder", "none is set (BESPOKE_CACHE, XDG_CACHE_HOME or HOME)");
    } else if (!make_folders(folder) || !realpath(folder, absolute)) {
        warn_unusable(cache, folder, strerror(errno));
    } else {
        open_store(&cache->choices, absolute);
        open_store(&cache->kernels, absolute);
    }
    return cache;
}

static void close_store(store *s)
{
    close_disk(s);
    store_close(s->memory);
}

void cache_close(tuning_cache *cache)
{
    if (!cache)
        return;
    close_store(&cache->choices);
    close_store(&cache->kernels);
    for (foreign_db *file; (file = cache->shared); foreign_close(file))
        cache->shared = file->next;
    free(cache);
}

static bool take_damage(sqlite3_stmt *row, void *out)
{
    const unsigned char *verdict = sqlite3_column_text(row, 0);
    return verdict && strcmp((const char *)verdict, "ok") != 0;
}

void store_replace_if_damaged(store *s)
{
    static const store_statement check = {.sql = "PRAGMA integrity_check(1)"};
    bool damaged = false;
    if (s->disk &&
        (store_execute(s->disk, &check, take_damage, NULL, &damaged) == SQLITE_CORRUPT || damaged))
        recover(s, SQLITE_CORRUPT, false);
}

bool store_read(store *s, const store_statement *query, store_take *take, void *out)
{
    bool taken = false;
    if (s->memory)
        store_query(s->memory, query, take, out, &taken);
    const int code = s->disk && !taken ? store_query(s->disk, query, take, out, &taken) : SQLITE_OK;
    if (code != SQLITE_OK)
        recover(s, code, false);
    return taken;
}

int store_change(store *s, int (*change)(sqlite3 *db, const void *work), const void *work)
{
    int code;
    for (int attempt = 0; attempt < 2 && s->disk && !s->read_only; attempt++) {
        if (!(code = change(s->disk, work)))
            return code;
        recover(s, code, true);
    }
    if (!s->memory && (code = store_open(":memory:", s->schema, &s->memory))) {
        sqlite3_close(s->memory);
        s->memory = NULL;
        return code;
    }
    return change(s->memory, work);
}

static int run_statement(sqlite3 *db, const void *statement)
{
    return store_execute(db, statement, NULL, NULL, NULL);
}

void store_write(store *s, const store_statement *change)
{
    store_change(s, run_statement, change);
}
