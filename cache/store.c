#include "cache/store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { LOCK_WAIT_MS = 3000, FOREIGN = -1 /* a result code: not our schema */ };

static void warn_once(tuning_cache *cache, const char *path, const char *problem,
                      const char *remedy)
{
    char message[2 * PATH_MAX + 256];
    snprintf(message, sizeof message, "cache %s: %s; %s", path, problem, remedy);
    if (!cache->warned)
        cache->warn(cache->user, message);
    cache->warned = true;
}

static void warn_unusable(tuning_cache *cache, const char *path, const char *problem)
{
    warn_once(cache, path, problem, "working from memory");
}

static int execute(sqlite3 *db, const store_statement *statement,
                   bool (*take)(sqlite3_stmt *, void *), void *out, bool *taken)
{
    sqlite3_stmt *prepared;
    int code = sqlite3_prepare_v2(db, statement->sql, -1, &prepared, NULL);
    for (int i = 0; code == SQLITE_OK && i < statement->value_count; i++) {
        const store_value *value = &statement->values[i];
        if (value->text)
            code = sqlite3_bind_text(prepared, i + 1, value->text, -1, SQLITE_STATIC);
        else if (value->blob)
            code = sqlite3_bind_blob64(prepared, i + 1, value->blob, value->size, SQLITE_STATIC);
        else
            code = sqlite3_bind_double(prepared, i + 1, value->number);
    }
    if (code == SQLITE_OK)
        while ((code = sqlite3_step(prepared)) == SQLITE_ROW && take && !take(prepared, out))
            continue;
    if (take)
        *taken = code == SQLITE_ROW;
    sqlite3_finalize(prepared);
    return code == SQLITE_ROW || code == SQLITE_DONE ? SQLITE_OK : code;
}

static bool take_identity(sqlite3_stmt *row, void *out)
{
    for (int i = 0; i < 3; i++)
        ((int *)out)[i] = sqlite3_column_int(row, i);
    return true;
}

static int identify(sqlite3 *db, const store_schema *schema, bool *empty)
{
    static const store_statement query = {
        .sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) "
               "FROM pragma_application_id, pragma_user_version"};
    int found[3] = {0};
    bool taken;
    const int code = execute(db, &query, take_identity, found, &taken);
    *empty = code == SQLITE_OK && !found[0] && !found[1] && !found[2];
    if (code != SQLITE_OK || *empty)
        return code;
    return found[0] == schema->application_id && found[1] == schema->version ? SQLITE_OK : FOREIGN;
}

/* The journal stays in its default mode, because WAL does not work on network mounts. */
static int open_database(const char *path, const store_schema *schema, sqlite3 **db)
{
    bool empty = false;
    int code = sqlite3_open_v2(path, db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, NULL);
    if (code != SQLITE_OK)
        return code;
    sqlite3_busy_timeout(*db, LOCK_WAIT_MS);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
    sqlite3_db_config(*db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
    code = identify(*db, schema, &empty);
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
    sqlite3_close(s->disk);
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
    warn_once(s->owner, s->path, sqlite3_errstr(code), remedy);
    return true;
}

/* A damaged file gives way to a new one. After any other failure the file is left alone. */
static void recover(store *s, int code, bool writing)
{
    /* Our statements are right, so a plain error means that the file's tables are not. */
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR) {
        close_disk(s);
        writing = false;
        if (set_aside(s, code) && (code = open_database(s->path, s->schema, &s->disk)) == SQLITE_OK)
            return;
    }
    warn_unusable(s->owner, s->path,
                  code == FOREIGN ? "it has a newer schema, or is not Bespoke's"
                                  : sqlite3_errstr(code));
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
    const int code = open_database(s->path, s->schema, &s->disk);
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
    sqlite3_close(s->memory);
}

void cache_close(tuning_cache *cache)
{
    if (!cache)
        return;
    close_store(&cache->choices);
    close_store(&cache->kernels);
    free(cache);
}

bool store_read(store *s, const store_statement *query, bool (*take)(sqlite3_stmt *row, void *out),
                void *out)
{
    bool taken = false;
    if (s->memory)
        execute(s->memory, query, take, out, &taken);
    const int code = s->disk && !taken ? execute(s->disk, query, take, out, &taken) : SQLITE_OK;
    if (code != SQLITE_OK)
        recover(s, code, false);
    return taken;
}

void store_write(store *s, const store_statement *change)
{
    for (int attempt = 0; attempt < 2 && s->disk && !s->read_only; attempt++) {
        const int code = execute(s->disk, change, NULL, NULL, NULL);
        if (code == SQLITE_OK)
            return;
        recover(s, code, true);
    }
    if (s->memory || open_database(":memory:", s->schema, &s->memory) == SQLITE_OK)
        execute(s->memory, change, NULL, NULL, NULL);
}
