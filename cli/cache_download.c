#include "cache_download.h"

#include <ctype.h>
#include <curl/curl.h>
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
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
    curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR, secure ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 8L);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)ceil(1e3 * fmin(seconds, 1e6)));
    curl_easy_setopt(curl, CURLOPT_MAXFILESIZE_LARGE, (curl_off_t)r->room);
    curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "bespoke/" BESPOKE_VERSION);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, receive);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, r);
    return curl_easy_perform(curl);
}

exit_code download(bsk_cache_source *source, double seconds, size_t room)
{
    char *bytes = NULL, reason[CURL_ERROR_SIZE] = "";
    receiver r = {allocated(open_memstream(&bytes, &source->size)), room};
    CURL *curl = allocated(curl_easy_init());
    const CURLcode code = fetch(curl, source->name, seconds, &r, reason);
    curl_easy_cleanup(curl);
    fclose(r.stream);
    source->bytes = allocated(bytes);
    if (r.too_large || code == CURLE_FILESIZE_EXCEEDED)
        return fail(EXIT_FAILED, "%s: downloads are past the limit of %d MiB", source->name,
                    DOWNLOAD_BYTES >> 20);
    return code ? fail(EXIT_FAILED, "%s: %s", source->name,
                       reason[0] ? reason : curl_easy_strerror(code))
                : EXIT_OK;
}

void download_free(const bsk_cache_source *source)
{
    free((void *)(uintptr_t)source->bytes); // NOLINT(performance-no-int-to-ptr): it was never const
}
