/* What the command prints. Text from outside passes through `printable` on its way to a terminal
 * or into JSON. Allocation does not fail: without memory, the command exits. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

typedef enum { EXIT_OK, EXIT_FAILED, EXIT_USAGE, EXIT_INTERRUPTED = 130 } exit_code;

void output_start(void);
/* Adds the failure, if any, to the report, prints it if `json`, frees it, and flushes stdout. */
exit_code output_finish(json_t *report, bool json, exit_code code);

void *allocated(void *memory);

/* A JSON string with \xNN for each byte of a control character or of invalid UTF-8. */
PRINTF_LIKE(1) json_t *printable(const char *format, ...);
/* The same for text whose line ends and tabs are to stay. */
json_t *printable_lines(const char *text);
/* A line on stderr. */
PRINTF_LIKE(1) void tell(const char *format, ...);
/* Tells the run's first failure, keeps it for the report, and returns `code`. */
PRINTF_LIKE(2) exit_code fail(exit_code code, const char *format, ...);
/* The same, with the library's last error. */
exit_code fail_in_library(void);

/* From here on, SIGINT and SIGTERM only make interrupted() true. */
void catch_signals(void);
bool interrupted(void);

double seconds_now(void);
/* A bar on stderr, if that is a terminal. */
void progress_show(double done, const char *label);
void progress_hide(void);

/* Fields of a report. A missing one reads as zero, NULL or false. */
const char *text_of(const json_t *object, const char *key);
double number_of(const json_t *object, const char *key);
bool flag_of(const json_t *object, const char *key);
