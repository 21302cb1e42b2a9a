/* Naming what people have in place of a GGUF file. */
#include <fnmatch.h>
#include <string.h>

#include "gguf.h"

static const char error_page[] =
    "an HTML page, not a GGUF file: the download got an error or login page; fetch the file from "
    "its direct link";
static const char old_ggml[] = "a GGML file from before GGUF; convert the model again";
static const char compressed[] = "a compressed file; unpack it first";

static const struct {
    const char *pattern, *message;
} signatures[] = {
    {"version http*oid sha256:*",
     "a Git LFS pointer, not the model; run 'git lfs pull' or download the file itself"},
    {"<!doctype html*", error_page},
    {"<[?]xml*<error*", "an XML error page, not a GGUF file; download it again"},
    {"<*html*", error_page},
    {"<h[1e]*", error_page},
    {"<body*", error_page},
    {"{*\"*", "JSON text, such as a server's error message, not a GGUF file"},
    {"PK\3\4*", "a ZIP archive, such as a PyTorch checkpoint; convert the model to GGUF"},
    {"\x1f\x8b*", compressed},         /* gzip */
    {"\x28\xb5\x2f\xfd*", compressed}, /* zstd */
    {"\3757zXZ*", compressed},
    {"lmgg*", old_ggml},
    {"fmgg*", old_ggml},
    {"tjgg*", old_ggml},
};

const char *gguf_sniff(FILE *file)
{
    char start[4096] = {0};
    rewind(file);
    const size_t size = fread(start, 1, sizeof start - 1, file);
    /* A 64-bit length, then JSON. */
    if (memcmp(start + 4, "\0\0\0\0{", 5) == 0)
        return "a safetensors file, not a GGUF file; convert the model to GGUF";

    /* Without its zeros, ASCII in UTF-16 reads as ASCII. */
    size_t kept = 0;
    for (size_t i = 0; i < size; i++)
        if (start[i])
            start[kept++] = start[i];
    start[kept] = '\0';
    const char *text = start + strspn(start, "\xef\xbb\xbf\xfe\xff \t\r\n"); /* byte order marks */
    for (size_t i = 0; i < sizeof signatures / sizeof *signatures; i++)
        if (fnmatch(signatures[i].pattern, text, FNM_CASEFOLD) == 0)
            return signatures[i].message;
    return "not a GGUF file: it does not start with 'GGUF'";
}
