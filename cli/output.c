#include "output.h"

#include <bespoke.h>
#include <errno.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { BAR_WIDTH = 30, USUAL_COLUMNS = 80, JSON_DIGITS = 6 };

static json_t *first_failure;
static char shown_bar[256];
static atomic_bool signalled; /* the handler may run on any of the library's threads */

void *allocated(void *memory)
{
    if (!memory) {
        fputs("bespoke: out of memory\n", stderr);
        exit(EXIT_FAILED);
    }
    return memory;
}

static void *allocate(size_t size)
{
    return allocated(malloc(size));
}

void output_start(void)
{
    json_set_alloc_funcs(allocate, free);
}

exit_code output_finish(json_t *report, bool json, exit_code code)
{
    if (first_failure)
        json_object_set(report, "error", first_failure);
    if (json) {
        json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(JSON_DIGITS));
        putchar('\n');
    }
    json_decref(report);
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(code ? code : EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    return code;
}

/* The bytes of the character at `text`, or 0 for a control character or invalid UTF-8. */
static size_t printable_length(const char *text)
{
    const unsigned char first = (unsigned char)text[0];
    if (first < 0x80)
        return first >= ' ' && first != 0x7f;
    if (first == 0xc2 && (unsigned char)text[1] < 0xa0)
        return 0;
    json_t *valid = json_stringn(text, strnlen(text, first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4));
    const size_t length = json_string_length(valid);
    json_decref(valid);
    return length;
}

static json_t *escape(const char *text, const char *kept)
{
    char *escaped = allocate(4 * strlen(text) + 1), *end = escaped;
    for (const char *next = text; *next;) {
        const size_t length = strchr(kept, *next) ? 1 : printable_length(next);
        if (length)
            end = mempcpy(end, next, length);
        else
            end += snprintf(end, sizeof "\\xNN", "\\x%02x", (unsigned char)*next);
        next += length ? length : 1;
    }
    json_t *string = json_stringn(escaped, (size_t)(end - escaped));
    free(escaped);
    return string;
}

json_t *printable_lines(const char *text)
{
    return escape(text, "\t\r\n");
}

__attribute__((format(printf, 1, 0))) static json_t *printable_list(const char *format,
                                                                    va_list arguments)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        text = allocated(NULL);
    json_t *string = escape(text, "");
    free(text);
    return string;
}

json_t *printable(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *string = printable_list(format, arguments);
    va_end(arguments);
    return string;
}

void tell(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    json_t *message = printable_list(format, arguments);
    va_end(arguments);
    progress_hide();
    fprintf(stderr, "bespoke: %s\n", json_string_value(message));
    json_decref(message);
}

exit_code fail(exit_code code, const char *format, ...)
{
    if (first_failure)
        return code;
    va_list arguments;
    va_start(arguments, format);
    first_failure = printable_list(format, arguments);
    va_end(arguments);
    tell("%s", json_string_value(first_failure));
    return code;
}

exit_code fail_in_library(void)
{
    return fail(EXIT_FAILED, "%s", bsk_last_error());
}

static void note_signal(int number)
{
    signalled = true;
}

void catch_signals(void)
{
    const struct sigaction action = {.sa_handler = note_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

bool interrupted(void)
{
    return signalled;
}

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void progress_show(double done, const char *label)
{
    if (!isatty(STDERR_FILENO))
        return;
    done = fmin(fmax(done, 0), 1);
    char bar[BAR_WIDTH + 1] = {0}, line[sizeof shown_bar];
    memset(bar, '#', (size_t)(done * BAR_WIDTH));
    snprintf(line, sizeof line, "[%-*s] %3.0f%% %s", BAR_WIDTH, bar, 100 * done, label);
    if (strcmp(line, shown_bar) == 0)
        return;
    memcpy(shown_bar, line, sizeof line);
    /* A line that wraps cannot be drawn over. */
    struct winsize window = {0};
    ioctl(STDERR_FILENO, TIOCGWINSZ, &window);
    fprintf(stderr, "\r%.*s\033[K", (window.ws_col ? window.ws_col : USUAL_COLUMNS) - 1, line);
}

void progress_hide(void)
{
    if (shown_bar[0])
        fputs("\r\033[K", stderr);
    shown_bar[0] = '\0';
}

const char *text_of(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

double number_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

bool flag_of(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}
