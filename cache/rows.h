/* A choice as a row of table `choices`. Statements name their columns, so a later version can add
 * columns and tables without a new schema version. */
#pragma once

#include "cache/store.h"

#define KEY_COLUMNS                                                                                \
    "operation, format_hash, bucket, device, error_limit, layout, revision, value_cols, "          \
    "group_size, rows, cols, threads"
#define VALUE_COLUMNS                                                                              \
    "knobs, format, value_format, seconds, default_seconds, error, effort, provisional, uses, "    \
    "candidates, history, refused, build, stored_at, runners_up"
#define ALL_COLUMNS KEY_COLUMNS ", imported, " VALUE_COLUMNS
enum { KIND_COUNT = 9, KEY_COUNT = 12, COLUMN_COUNT = 28 };

/* Parameters are numbered as in ALL_COLUMNS. */
#define SAME_FAMILY "operation = ?1 AND format_hash = ?2"
#define SAME_KIND                                                                                  \
    SAME_FAMILY " AND bucket = ?3 AND device = ?4 AND error_limit = ?5 AND layout = ?6 AND "       \
                "revision = ?7 AND value_cols = ?8 AND group_size = ?9"
#define SAME_KEY SAME_KIND " AND rows = ?10 AND cols = ?11 AND threads = ?12"
#define VALUE_PARAMETERS "?14, ?15, ?16, ?17, ?18, ?19, ?20, ?21, ?22, ?23, ?24, ?25, ?26, ?27, ?28"
#define SELECT_CHOICES "SELECT " ALL_COLUMNS " FROM choices"
#define UPSERT_CHOICE                                                                              \
    "INSERT INTO choices (" ALL_COLUMNS ") VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, " \
    "?12, ?13, " VALUE_PARAMETERS ") ON CONFLICT DO UPDATE SET (" VALUE_COLUMNS                    \
    ") = (" VALUE_PARAMETERS ")"

/* They point into the choice. */
void row_values(const stored_choice *choice, store_value values[COLUMN_COUNT]);
/* From a row of SELECT_CHOICES. Returns NULL, or the name of the first malformed column. */
const char *row_read(sqlite3_stmt *row, stored_choice *choice);
/* Neither provisional nor a mere stopgap. */
bool row_is_fit_to_share(const stored_choice *choice);
