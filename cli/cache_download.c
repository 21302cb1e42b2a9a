#include "cache_download.h"

#include <ctype.h>
#include <curl/curl.h>
#include <dlfcn.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    FILE *stream;
    size_t room;
    bool too_large;
} receiver;

/* Loaded on demand: with its own libraries it would add 5 ms to every command. */
static struct {
    CURL *(*init)(void);
    CURLcode (*set)(CURL *, CURLoption, ...);
    CURLcode (*perform)(CURL *);
    void (*cleanup)(CURL *);
    const char *(*explain)(CURLcode);
} easy;

static bool load(void *library, const char *name, void *function)
{
    const void *address = library ? dlsym(library, name) : NULL;
    memcpy(function, &address, sizeof address);
    return address;
}

static bool load_curl(void)
{
    void *library = dlopen(CURL_LIBRARY, RTLD_NOW);
    return load(library, "curl_easy_init", &easy.init) &&
           load(library, "curl_easy_setopt", &easy.set) &&
           load(library, "curl_easy_perform", &easy.perform) &&
           load(library, "curl_easy_cleanup", &easy.cleanup) &&
           load(library, "curl_easy_strerror", &easy.explain);
}

bool is_url(const char *name)
{
    const char *rest = name;
    while (isalpha((unsigned char)*rest))
        rest++;
    return rest > name && strncmp(rest, "://", 3) == 0;
}

static size_t receive(char *bytes, size_t one, size_t size, void *user)
{
    receiver *r = user;
    if ((r->too_large = size > r->room))
        return 0;
    r->room -= size;
    return fwrite(bytes, 1, size, r->stream);
}

/* A redirect may not lead from HTTPS down to HTTP. */
static CURLcode fetch(CURL *curl, const char *url, double seconds, receiver *r, char *reason)
{
    const bool secure = strncasecmp(url, "https:", 6) == 0;
    easy.set(curl, CURLOPT_ERRORBUFFER, reason);
    easy.set(curl, CURLOPT_URL, url);
    const CURLcode code = easy.set(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    easy.set(curl, CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
    easy.set(curl, CURLOPT_FOLLOWLOCATION, 1L);
    easy.set(curl, CURLOPT_MAXREDIRS, 8L);
    easy.set(curl, CURLOPT_FAILONERROR, 1L);
    easy.set(curl, CURLOPT_TIMEOUT_MS, (long)ceil(1e3 * fmin(seconds, 1e6)));
    easy.set(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)r->room);
    easy.set(curl, CURLOPT_ACCEPT_ENCODING, "");
    easy.set(curl, CURLOPT_USERAGENT, "bespoke/" BESPOKE_VERSION);
    easy.set(curl, CURLOPT_WRITEFUNCTION, receive);
    easy.set(curl, CURLOPT_WRITEDATA, r);
    return code ? code : easy.perform(curl);
}

exit_code download(bsk_cache_source *source, double seconds, size_t room)
{
    if (!load_curl())
        return fail(EXIT_FAILED, "%s: downloads need libcurl (libcurl4 on Debian and Ubuntu): %s",
                    source->name, dlerror());
    char *bytes = NULL, reason[CURL_ERROR_SIZE] = "";
    receiver r = {allocated(open_memstream(&bytes, &source->size)), room};
    CURL *curl = allocated(easy.init());
    const CURLcode code = fetch(curl, source->name, seconds, &r, reason);
    easy.cleanup(curl);
    fclose(r.stream);
    source->bytes = allocated(bytes);
    if (r.too_large || code == CURLE_FILESIZE_EXCEEDED)
        return fail(EXIT_FAILED, "%s: downloads are past the limit of %d MiB", source->name,
                    DOWNLOAD_BYTES >> 20);
    return code ? fail(EXIT_FAILED, "%s: %s", source->name, reason[0] ? reason : easy.explain(code))
                : EXIT_OK;
}

void download_free(const bsk_cache_source *source)
{
    free((void *)(uintptr_t)source->bytes); // NOLINT(performance-no-int-to-ptr): it was never const
}
