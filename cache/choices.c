/* Finding and storing single rows of tuning.db. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cache/foreign.h"
#include "cache/rows.h"

/* A query for sound rows, over the cache and then its shared files. */
typedef struct look look;
struct look {
    const choice_key *key;
    void (*see)(look *l, const stored_choice *choice);
    choice_test *usable;
    void *user;
    bool in_shared;
    stored_choice *found;
    int count, most;
};

static bool see_row(sqlite3_stmt *row, void *out)
{
    look *l = out;
    stored_choice choice;
    if (!row_read(row, &choice) && (!l->in_shared || row_is_fit_to_share(&choice))) {
        choice.origin = l->in_shared ? ORIGIN_SHARED : choice.origin;
        l->see(l, &choice);
    }
    return false;
}

static void look_in(tuning_cache *cache, bool shared, const char *sql, int parameters, look *l)
{
    const stored_choice keyed = {.key = *l->key};
    store_value values[COLUMN_COUNT];
    row_values(&keyed, values);
    const store_statement query = {sql, values, parameters};
    l->in_shared = shared;
    if (shared)
        shared_read(cache, &query, see_row, l);
    else
        store_read(&cache->choices, &query, see_row, l);
}

static bool is_usable(const look *l, const stored_choice *choice)
{
    return !l->usable || l->usable(l->user, choice);
}

/* What is in memory comes first, and is the newer. */
static void see_own(look *l, const stored_choice *choice)
{
    if (!l->count++)
        *l->found = *choice;
}

bool cache_find_own_choice(tuning_cache *cache, const choice_key *key, stored_choice *choice)
{
    look l = {key, see_own, .found = choice};
    look_in(cache, false, SELECT_CHOICES " WHERE " SAME_KEY " AND imported = 0", KEY_COUNT, &l);
    return l.count;
}

/* For choices with one key. */
static bool outranks(const stored_choice *x, const stored_choice *y)
{
    if ((x->seconds > 0) != (y->seconds > 0))
        return x->seconds > 0;
    if (x->origin != y->origin)
        return x->origin < y->origin;
    if (x->effort != y->effort)
        return x->effort > y->effort;
    return x->seconds != y->seconds ? x->seconds < y->seconds : strcmp(x->knobs, y->knobs) < 0;
}

typedef struct {
    look look;
    const char *refused;
} foreign_look;

static void see_foreign(look *l, const stored_choice *choice)
{
    if (strcmp(choice->knobs, ((foreign_look *)l)->refused) != 0 &&
        (!l->count || outranks(choice, l->found)) && is_usable(l, choice)) {
        *l->found = *choice;
        l->count = 1;
    }
}

bool cache_find_choice(tuning_cache *cache, const choice_key *key, choice_test *usable, void *user,
                       stored_choice *choice)
{
    stored_choice own = {0};
    foreign_look foreign = {{key, see_foreign, usable, user, .found = choice}, own.refused};
    look *l = &foreign.look;
    if ((l->count = cache_find_own_choice(cache, key, &own) && is_usable(l, &own)))
        *choice = own;
    if (l->count && own.seconds > 0)
        return true;
    look_in(cache, false, SELECT_CHOICES " WHERE " SAME_KEY " AND imported = 1", KEY_COUNT, l);
    look_in(cache, true, SELECT_CHOICES " WHERE " SAME_KEY, KEY_COUNT, l);
    return l->count;
}

static double doublings(int64_t x, int64_t y)
{
    return fabs(log2((double)(x > 1 ? x : 1) / (double)(y > 1 ? y : 1)));
}

/* The share of one description's words that the other lacks. */
static double share_missing(const char *words, const char *other)
{
    int count = 0, missing = 0;
    for (size_t size; *words; words += size + strspn(words + size, " ;"), count++) {
        size = strcspn(words, " ;");
        missing += !memmem(other, strlen(other), words, size);
    }
    return count ? (double)missing / count : 1;
}

/* In doublings of the rows. Another thread count is nearer than any other shape. */
static double distance(const choice_key *x, const stored_choice *choice)
{
    const choice_key *y = &choice->key;
    const double shape = doublings(x->rows, y->rows) + 2 * doublings(x->cols, y->cols) +
                         2 * doublings(x->value_cols, y->value_cols) +
                         2 * doublings(x->group_size, y->group_size);
    const double device =
        strcmp(x->device, y->device) ? 4 + 8 * share_missing(x->device, y->device) : 0;
    const bool stale = x->revision != y->revision || strcmp(x->layout, y->layout) != 0;
    return (shape > 0) + shape + device + doublings(x->threads, y->threads) / 32 + 3 * stale +
           4 * doublings(x->bucket, y->bucket) + 8 * (strcmp(x->error_limit, y->error_limit) != 0) +
           1e-6 * (double)choice->origin;
}

/* Keeps `found` sorted by distance, with each text of knobs once. */
static void see_neighbour(look *l, const stored_choice *choice)
{
    const double away = distance(l->key, choice);
    int at = l->count, end = l->count < l->most ? l->count : l->most - 1;
    while (at > 0 && away < distance(l->key, &l->found[at - 1]))
        at--;
    if (at == l->most || !is_usable(l, choice))
        return;
    for (int i = 0; i < l->count; i++)
        end = strcmp(l->found[i].knobs, choice->knobs) == 0 ? i : end;
    if (end < at)
        return;
    l->count += end == l->count;
    memmove(&l->found[at + 1], &l->found[at], (size_t)(end - at) * sizeof *choice);
    l->found[at] = *choice;
}

bool cache_find_nearest(tuning_cache *cache, const choice_key *key, choice_test *usable, void *user,
                        stored_choice *choice)
{
    look l = {key, see_neighbour, usable, user, .found = choice, .most = 1};
    for (int shared = 0; shared < 2; shared++)
        look_in(cache, shared, SELECT_CHOICES " WHERE " SAME_KIND " AND seconds > 0", KIND_COUNT,
                &l);
    return l.count;
}

/* Another revision may have drawn its buckets elsewhere. */
int cache_find_similar(tuning_cache *cache, const choice_key *key, stored_choice *choices, int most)
{
    enum { UP_TO_REVISION = 7 };
    look l = {key, see_neighbour, .found = choices, .most = most};
    for (int shared = 0; shared < 2; shared++)
        look_in(cache, shared,
                SELECT_CHOICES " WHERE " SAME_FAMILY
                               " AND (bucket = ?3 OR revision != ?7) AND seconds > 0",
                UP_TO_REVISION, &l);
    return l.count;
}

typedef struct held_choice {
    struct held_choice *next;
    stored_choice choice;
    bool force;
} held_choice;

static int upsert_all(sqlite3 *db, const void *list)
{
    int code = store_begin(db);
    for (const held_choice *held = list; held && !code; held = held->next) {
        store_value values[COLUMN_COUNT];
        row_values(&held->choice, values);
        const store_statement upsert = {held->force ? UPSERT_CHOICE
                                                    : UPSERT_CHOICE
                                            " WHERE (?17 > 0, ?20) > (seconds > 0, effort)",
                                        values, COLUMN_COUNT};
        code = store_execute(db, &upsert, NULL, NULL, NULL);
    }
    return store_end(db, code, true);
}

/* A malformed row may be in the way. And a flipped bit can put keys out of order, which hides rows
 * and raises no error. */
static void store_all(tuning_cache *cache, held_choice *list)
{
    store_change(&cache->choices, upsert_all, list);
    bool missing = false;
    for (held_choice *held = list; held; held = held->next) {
        if (!cache_find_own_choice(cache, &held->choice.key, &(stored_choice){0}))
            missing = held->force = true;
    }
    if (!missing)
        return;
    store_replace_if_damaged(&cache->choices); /* unless that search already has */
    store_change(&cache->choices, upsert_all, list);
}

void cache_store_choice(tuning_cache *cache, const stored_choice *choice, bool force)
{
    held_choice own = {NULL, *choice, force}, *held = cache->holding ? malloc(sizeof own) : NULL;
    own.choice.origin = ORIGIN_HERE;
    own.choice.stored_at = time(NULL);
    if (!held) {
        store_all(cache, &own);
        return;
    }
    own.next = cache->held;
    *(cache->held = held) = own;
}

void cache_hold_choices(tuning_cache *cache)
{
    cache->holding = true;
}

void cache_release_choices(tuning_cache *cache)
{
    cache->holding = false;
    if (cache->held)
        store_all(cache, cache->held);
    for (held_choice *held; (held = cache->held); free(held))
        cache->held = held->next;
}

static bool take_amount(sqlite3_stmt *row, int column, double *amount)
{
    *amount = sqlite3_column_double(row, column);
    return isfinite(*amount) && *amount >= 0;
}

static bool take_ceilings(sqlite3_stmt *row, void *out)
{
    stored_ceilings *c = out;
    return take_amount(row, 0, &c->read_bytes) && take_amount(row, 1, &c->integer_products) &&
           take_amount(row, 2, &c->float_products) && c->read_bytes > 0;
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
                STATEMENT("REPLACE INTO ceilings (device, threads, read_bytes, "
                          "integer_products, float_products) VALUES (?, ?, ?, ?, ?)",
                          {.text = device}, {.number = threads}, {.number = ceilings->read_bytes},
                          {.number = ceilings->integer_products},
                          {.number = ceilings->float_products}));
}
