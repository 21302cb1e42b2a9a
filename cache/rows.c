#include "cache/rows.h"

#include <string.h>

const store_schema choices_schema = {
    .file = "tuning.db",
    .application_id = 0x42534b54, /* "BSKT" */
    .version = 1,
    .tables = "CREATE TABLE IF NOT EXISTS choices ("
              "operation TEXT, format_hash TEXT, bucket INTEGER, device TEXT, error_limit TEXT, "
              "layout TEXT, revision INTEGER, value_cols INTEGER, group_size INTEGER, "
              "rows INTEGER, cols INTEGER, threads INTEGER, imported INTEGER, "
              "knobs TEXT, format TEXT, value_format TEXT, seconds REAL, default_seconds REAL, "
              "error REAL, effort REAL, provisional INTEGER, uses INTEGER, candidates INTEGER, "
              "history TEXT, refused TEXT, build TEXT, stored_at INTEGER, runners_up TEXT, "
              "PRIMARY KEY (" KEY_COLUMNS ", imported DESC)) WITHOUT ROWID;"
              "CREATE TABLE IF NOT EXISTS ceilings ("
              "device TEXT, threads INTEGER, read_bytes REAL, integer_products REAL, "
              "float_products REAL, PRIMARY KEY (device, threads)) WITHOUT ROWID",
};

typedef struct {
    const char *name;
    size_t offset;
    int type;
    double least, most; /* a text's length, or a number */
} column;

#define TEXT(name, field)                                                                          \
    {                                                                                              \
        name, offsetof(stored_choice, field), SQLITE_TEXT, 0,                                      \
            sizeof((stored_choice *)0)->field - 1                                                  \
    }
#define WHOLE(name, field, least, most)                                                            \
    {                                                                                              \
        name, offsetof(stored_choice, field), SQLITE_INTEGER, least, most                          \
    }
#define REAL(name, field)                                                                          \
    {                                                                                              \
        name, offsetof(stored_choice, field), SQLITE_FLOAT, 0, 1e300                               \
    }

static const column columns[COLUMN_COUNT] = {
    TEXT("operation", key.operation),
    TEXT("format_hash", key.format_hash),
    WHOLE("bucket", key.bucket, 1, INT_MAX),
    TEXT("device", key.device),
    TEXT("error_limit", key.error_limit),
    TEXT("layout", key.layout),
    WHOLE("revision", key.revision, 0, INT_MAX),
    WHOLE("value_cols", key.value_cols, 0, INT_MAX),
    WHOLE("group_size", key.group_size, 0, INT_MAX),
    WHOLE("rows", key.rows, 1, INT_MAX),
    WHOLE("cols", key.cols, 1, INT_MAX),
    WHOLE("threads", key.threads, 1, INT_MAX),
    WHOLE("imported", origin, ORIGIN_HERE, ORIGIN_IMPORTED),
    TEXT("knobs", knobs),
    TEXT("format", format),
    TEXT("value_format", value_format),
    REAL("seconds", seconds),
    REAL("default_seconds", default_seconds),
    REAL("error", error),
    REAL("effort", effort),
    WHOLE("provisional", provisional, 0, 1),
    WHOLE("uses", uses, 0, INT_MAX),
    WHOLE("candidates", candidates, 0, INT_MAX),
    TEXT("history", history),
    TEXT("refused", refused),
    TEXT("build", build),
    WHOLE("stored_at", stored_at, 0, 1e15),
    TEXT("runners_up", runners_up),
};

void row_values(const stored_choice *choice, store_value values[COLUMN_COUNT])
{
    for (int i = 0; i < COLUMN_COUNT; i++) {
        const void *field = (const char *)choice + columns[i].offset;
        switch (columns[i].type) {
        case SQLITE_TEXT: values[i] = (store_value){.text = field}; break;
        case SQLITE_FLOAT: values[i] = (store_value){.number = *(const double *)field}; break;
        default: values[i] = (store_value){.number = (double)*(const int64_t *)field};
        }
    }
}

static bool read_text(sqlite3_stmt *row, int index, const column *c, char *text)
{
    const unsigned char *bytes = sqlite3_column_text(row, index);
    const int size = sqlite3_column_bytes(row, index);
    bool sound = bytes && size <= c->most;
    for (int i = 0; sound && i < size; i++)
        sound = bytes[i] >= ' ';
    if (sound)
        memcpy(text, bytes, (size_t)size);
    return sound;
}

static bool read_number(sqlite3_stmt *row, int index, const column *c, void *field)
{
    const double number = sqlite3_column_double(row, index);
    if (!(number >= c->least && number <= c->most))
        return false;
    if (c->type == SQLITE_FLOAT)
        *(double *)field = number;
    else
        *(int64_t *)field = (int64_t)number;
    return true;
}

const char *row_read(sqlite3_stmt *row, stored_choice *choice)
{
    *choice = (stored_choice){0};
    for (int i = 0; i < COLUMN_COUNT; i++) {
        const column *c = &columns[i];
        void *field = (char *)choice + c->offset;
        if (sqlite3_column_type(row, i) != c->type ||
            !(c->type == SQLITE_TEXT ? read_text(row, i, c, field) : read_number(row, i, c, field)))
            return c->name;
    }
    return NULL;
}

bool cache_same_key(const choice_key *x, const choice_key *y)
{
    bool same = true;
    for (const column *c = columns; same && c < columns + KEY_COUNT; c++) {
        const char *first = (const char *)x + c->offset, *second = (const char *)y + c->offset;
        same = c->type == SQLITE_TEXT ? !strcmp(first, second)
                                      : !memcmp(first, second, sizeof(int64_t));
    }
    return same;
}

bool row_is_fit_to_share(const stored_choice *choice)
{
    return !choice->provisional && (choice->seconds > 0 || choice->effort > 0);
}
