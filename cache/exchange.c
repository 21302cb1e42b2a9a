#include "cache/exchange.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cache/foreign.h"
#include "cache/rows.h"

/* A total order, so that a merge depends neither on the order of its rows nor on repeats: timed
 * first, then more effort, then less time. Parameter 29 sets the order aside. */
#define TIES                                                                                       \
    "knobs, format, value_format, default_seconds, error, uses, candidates, build, stored_at, "    \
    "runners_up"
static const char merge_sql[] = UPSERT_CHOICE
    " WHERE ?29 OR (?17 > 0, ?20, -?17, ?14, ?15, ?16, ?18, ?19, ?22, ?23, ?26, ?27, ?28) "
    "> (seconds > 0, effort, -seconds, " TIES ")";

/* One pass over rows. Those that the judge takes go to `act`. */
typedef struct pass pass;
struct pass {
    cache_job *job;
    int (*act)(pass *p, sqlite3_stmt *row, const stored_choice *choice);
    sqlite3 *db;          /* where `act` puts them */
    sqlite3_stmt *change; /* on `db` */
    bool own, shared;     /* the rows' source: the cache's own, a shared file, or neither */
    int64_t changed;
    int code;
};

static bool finish(cache_job *job, int code, const char *culprit)
{
    if (code && code != STORE_REFUSED)
        snprintf(job->reason, sizeof job->reason, "%s", store_explain(code));
    if (code && !job->culprit)
        job->culprit = culprit;
    return !code;
}

static bool judge_row(sqlite3_stmt *row, void *out)
{
    pass *p = out;
    stored_choice choice;
    const char *flaw = row_read(row, &choice);
    if (!p->own)
        choice.origin = p->shared ? ORIGIN_SHARED : ORIGIN_IMPORTED;
    const cache_verdict verdict = p->job->judge(p->job, &choice, flaw);
    p->job->taken += verdict == VERDICT_TAKE;
    if (verdict == VERDICT_FAIL)
        p->code = STORE_REFUSED;
    else if (verdict == VERDICT_TAKE && p->act)
        p->code = p->act(p, row, &choice);
    return p->code;
}

/* Closes the file, which may be NULL if opening it gave an error. */
static bool pass_over(pass *p, int code, foreign_db *file, const char *name)
{
    if (!code && !(code = foreign_check(file)))
        code = foreign_read(file, &(store_statement){.sql = SELECT_CHOICES}, judge_row, p);
    foreign_close(file);
    return finish(p->job, code ? code : p->code, name);
}

static bool pass_over_copy(pass *p, sqlite3 *db, const char *name)
{
    foreign_db *copy;
    if (!db)
        return true;
    const int code = foreign_copy(db, name, &copy);
    return pass_over(p, code, copy, name);
}

static bool pass_over_sources(pass *p, const cache_source *sources, size_t count)
{
    for (const cache_source *source = sources; source < sources + count; source++) {
        foreign_db *file, *opened;
        int code = foreign_open(source, &file);
        if (!code && !source->bytes) {
            opened = file;
            code = foreign_copy(opened->db, source->name, &file);
            foreign_close(opened);
        }
        if (!pass_over(p, code, file, source->name))
            return false;
    }
    return true;
}

static bool pass_over_given_or_own(pass *p, tuning_cache *cache)
{
    const store *s = &cache->choices;
    if (p->job->source_count)
        return pass_over_sources(p, p->job->sources, p->job->source_count);
    p->own = true;
    return pass_over_copy(p, s->disk, s->path) && pass_over_copy(p, s->memory, s->path);
}

/* The judge's look-ups may drop shared files, so each is found anew. */
static const foreign_db *shared_file(const tuning_cache *cache, int index)
{
    const foreign_db *file = cache->shared;
    for (; file && index > 0; index--)
        file = file->next;
    return file;
}

bool cache_scan(tuning_cache *cache, cache_job *job)
{
    pass p = {job};
    bool sound = pass_over_given_or_own(&p, cache);
    p = (pass){job, .shared = true};
    const foreign_db *file;
    for (int i = 0; sound && !job->source_count && (file = shared_file(cache, i)); i++) {
        snprintf(cache->scanned, sizeof cache->scanned, "%s", file->name);
        sound = pass_over_sources(&p, &(cache_source){cache->scanned}, 1);
    }
    return sound;
}

static int run_change(pass *p)
{
    const int code = sqlite3_step(p->change);
    p->changed += sqlite3_changes(p->db);
    sqlite3_reset(p->change);
    return code == SQLITE_DONE ? SQLITE_OK : code;
}

/* A choice that was timed here outranks any other, and comes after it in the table. What only this
 * machine has a use for stays behind. */
static int gather(pass *p, sqlite3_stmt *row, const stored_choice *choice)
{
    if (!row_is_fit_to_share(choice))
        return SQLITE_OK;
    stored_choice shareable = *choice;
    shareable.origin = ORIGIN_IMPORTED;
    shareable.history[0] = shareable.refused[0] = '\0';
    store_value values[COLUMN_COUNT + 1];
    row_values(&shareable, values);
    values[COLUMN_COUNT] =
        (store_value){.number = choice->origin == ORIGIN_HERE && choice->seconds > 0};
    const int code = store_bind(p->change, values, COLUMN_COUNT + 1);
    if (code || p->changed > CACHE_MAX_FOREIGN_ROWS)
        return code ? code : STORE_TOO_LARGE;
    return run_change(p);
}

/* Rows wait in a database in memory until all have been judged. The caller closes it. */
static bool stage(tuning_cache *cache, pass *p, const char *sql)
{
    int code;
    if ((code = store_open(":memory:", &choices_schema, &p->db)) ||
        (code = sqlite3_exec(p->db, "BEGIN", NULL, NULL, NULL)) ||
        (code = sqlite3_prepare_v2(p->db, sql, -1, &p->change, NULL)))
        return finish(p->job, code, cache->choices.path);
    const bool sound = pass_over_given_or_own(p, cache);
    sqlite3_finalize(p->change);
    return sound &&
           finish(p->job, sqlite3_exec(p->db, "COMMIT", NULL, NULL, NULL), cache->choices.path);
}

static int bind_row(pass *p, sqlite3_stmt *row, const stored_choice *choice)
{
    int code = SQLITE_OK;
    for (int i = 0; !code && i < COLUMN_COUNT; i++)
        code = sqlite3_bind_value(p->change, i + 1, sqlite3_column_value(row, i));
    return code ? code : run_change(p);
}

static bool apply_row(sqlite3_stmt *row, void *out)
{
    pass *p = out;
    return (p->code = bind_row(p, row, NULL));
}

/* Runs a statement on each staged row, in one transaction. */
static int apply(cache_job *job, sqlite3 *staged, sqlite3 *target, const char *sql)
{
    pass p = {job, .db = target};
    int code;
    if (!(code = store_begin(target)) &&
        !(code = sqlite3_prepare_v2(target, sql, -1, &p.change, NULL)))
        code =
            store_execute(staged, &(store_statement){.sql = SELECT_CHOICES}, apply_row, &p, NULL);
    sqlite3_finalize(p.change);
    code = store_end(target, code ? code : p.code, !job->dry_run);
    job->changed = code ? 0 : p.changed;
    return code;
}

typedef struct {
    cache_job *job;
    sqlite3 *staged;
} import;

static int apply_import(sqlite3 *db, const void *work)
{
    const import *i = work;
    return apply(i->job, i->staged, db, merge_sql);
}

bool cache_import(tuning_cache *cache, cache_job *job)
{
    store *s = &cache->choices;
    pass p = {job, gather};
    const bool done = stage(cache, &p, merge_sql) &&
                      finish(job, store_change(s, apply_import, &(import){job, p.db}), s->path);
    job->in_memory = !s->disk || s->read_only;
    sqlite3_close(p.db);
    return done;
}

static bool is_same_file(const struct stat *status, const char *path)
{
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == status->st_dev &&
           other.st_ino == status->st_ino;
}

/* An export has no row that was chosen on its own machine. */
static bool may_replace(const tuning_cache *cache, const char *path)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return true;
    if (!S_ISREG(status.st_mode) || is_same_file(&status, cache->choices.path))
        return false;
    foreign_db *file = NULL;
    int64_t has_own = 0;
    const bool is_export =
        !status.st_size ||
        (!foreign_open(&(cache_source){path}, &file) && !foreign_check(file) &&
         !store_ask_number(file->db, "SELECT 1 FROM choices WHERE NOT imported", &has_own));
    foreign_close(file);
    return is_export && !has_own;
}

/* Readers see the old file or the new one. The draft is hidden, so a shared folder ignores it. */
static int write_whole(const char *path, const void *bytes, size_t size)
{
    const char *slash = strrchr(path, '/');
    char draft[PATH_MAX + 64];
    unsigned long long unique;
    sqlite3_randomness(sizeof unique, &unique);
    snprintf(draft, sizeof draft, "%.*s.bespoke-%d-%llx", slash ? (int)(slash + 1 - path) : 0, path,
             (int)getpid(), unique);
    FILE *file = fopen(draft, "wbxe");
    if (!file)
        return STORE_SYSTEM - errno;
    const bool written =
        fwrite(bytes, 1, size, file) == size && !fflush(file) && !fsync(fileno(file));
    int error = written ? 0 : errno;
    if ((fclose(file) || (written && rename(draft, path))) && !error)
        error = errno;
    if (error)
        unlink(draft);
    return error ? STORE_SYSTEM - error : SQLITE_OK;
}

static int write_export(cache_job *job, sqlite3 *staged, const char *path)
{
    int code;
    if ((code = store_ask_number(staged, "SELECT count(*) FROM choices", &job->changed)) ||
        (code = sqlite3_exec(staged, "VACUUM", NULL, NULL, NULL)) || job->dry_run)
        return code;
    sqlite3_int64 size;
    unsigned char *bytes = sqlite3_serialize(staged, "main", &size, 0);
    code = bytes ? write_whole(path, bytes, (size_t)size) : SQLITE_NOMEM;
    sqlite3_free(bytes);
    return code;
}

bool cache_export(tuning_cache *cache, cache_job *job, const char *path)
{
    pass p = {job, gather};
    const bool done = finish(job, may_replace(cache, path) ? 0 : STORE_IN_THE_WAY, path) &&
                      stage(cache, &p, merge_sql) &&
                      finish(job, write_export(job, p.db, path), path);
    sqlite3_close(p.db);
    return done;
}

/* A row that was stored again since it was judged stays. */
bool cache_prune(tuning_cache *cache, cache_job *job)
{
    const store *s = &cache->choices;
    pass p = {job, bind_row};
    const bool done =
        stage(cache, &p, UPSERT_CHOICE) &&
        finish(job,
               !s->disk ? SQLITE_CANTOPEN
                        : apply(job, p.db, s->disk,
                                "DELETE FROM choices WHERE " SAME_KEY
                                " AND imported = ?13 AND knobs IS ?14 AND stored_at IS ?27 "
                                "AND runners_up IS ?28"),
               s->path);
    if (done && job->changed && !job->dry_run)
        sqlite3_exec(s->disk, "VACUUM", NULL, NULL, NULL);
    sqlite3_close(p.db);
    return done;
}

const char *cache_trouble(const tuning_cache *cache)
{
    return cache->warning[0]          ? cache->warning
           : cache->shared_warning[0] ? cache->shared_warning
                                      : NULL;
}
