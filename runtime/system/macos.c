/* Written from Apple's documentation. It has never been run. */
#include "runtime/system/system.h"

#ifdef __APPLE__ /* linters read this file everywhere */
#include <crt_externs.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/sysctl.h>
#include <unistd.h>

/* dyld loads only from files. This one is in the folder that is private to the user, and the
 * linker has given its code the ad hoc signature that Apple Silicon demands. */
bool code_file_open(code_file *file)
{
    static const char name[] = "bespoke-kernel-XXXXXX";
    const size_t size = confstr(_CS_DARWIN_USER_TEMP_DIR, file->path, sizeof file->path);
    if (size == 0)
        return false;
    if (size - 1 + sizeof name > sizeof file->path) {
        errno = ENAMETOOLONG;
        return false;
    }
    memcpy(file->path + size - 1, name, sizeof name);
    return (file->descriptor = mkostemp(file->path, O_CLOEXEC)) >= 0;
}

void code_file_close(const code_file *file)
{
    unlink(file->path);
    close(file->descriptor);
}

bool system_image_path(const void *address, char path[PATH_MAX])
{
    Dl_info symbol;
    return dladdr(address, &symbol) && realpath(symbol.dli_fname, path);
}

const char *system_variable(const char *name)
{
    const char *value = issetugid() ? NULL : getenv(name);
    return value && *value ? value : NULL;
}

/* A shared library cannot name `environ` itself. */
char **system_environment(void)
{
    return *_NSGetEnviron();
}

bool system_socket_pair(int ends[2])
{
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
        return false;
    for (int i = 0; i < 2; i++) {
        fcntl(ends[i], F_SETFD, FD_CLOEXEC);
        setsockopt(ends[i], SOL_SOCKET, SO_NOSIGPIPE, &(int){1}, sizeof(int));
    }
    return true;
}

/* With this flag a child keeps only the descriptors that the actions make. */
int system_close_from(posix_spawn_file_actions_t *actions, int first)
{
    return POSIX_SPAWN_CLOEXEC_DEFAULT;
}

/* Apple Silicon has one page size. */
void system_prefer_huge_pages(void *pages, size_t size)
{
}

void system_discard_pages(void *pages, size_t size)
{
    madvise(pages, size, MADV_FREE);
}

/* A Mac with Apple Silicon has one memory node, so nothing depends on this. */
int system_current_cpu(void)
{
    return 0;
}

int system_cpu_quota(void)
{
    return INT_MAX;
}

int64_t system_free_memory(void)
{
    return INT64_MAX;
}

bool system_has_arm_feature(const char *name)
{
    static const char *const features[][2] = {{"simd", "hw.optional.arm64"},
                                              {"dotprod", "hw.optional.arm.FEAT_DotProd"},
                                              {"fp16fml", "hw.optional.arm.FEAT_FHM"},
                                              {"i8mm", "hw.optional.arm.FEAT_I8MM"},
                                              {"bf16", "hw.optional.arm.FEAT_BF16"}};
    int present = 0;
    for (size_t i = 0, size = sizeof present; i < sizeof features / sizeof *features; i++)
        if (strcmp(features[i][0], name) == 0)
            return sysctlbyname(features[i][1], &present, &size, NULL, 0) == 0 && present;
    return false;
}

bool system_allow_tiles(void)
{
    return false;
}
#endif
