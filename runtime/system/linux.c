#include <dlfcn.h>
#include <link.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/system/cgroup.h"
#include "runtime/system/system.h"

/* It is in memory, so no folder has to allow execution. */
bool code_file_open(code_file *file)
{
    file->descriptor = memfd_create("bespoke-kernel", MFD_CLOEXEC);
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->descriptor);
    return file->descriptor >= 0;
}

void code_file_close(const code_file *file)
{
    close(file->descriptor);
}

bool system_image_path(const void *address, char path[PATH_MAX])
{
    Dl_info symbol;
    struct link_map *image;
    return dladdr1(address, &symbol, (void **)&image, RTLD_DL_LINKMAP) &&
           realpath(image->l_name[0] ? image->l_name : "/proc/self/exe", path);
}

const char *system_variable(const char *name)
{
    const char *value = secure_getenv(name);
    return value && *value ? value : NULL;
}

char **system_environment(void)
{
    return environ;
}

bool system_socket_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0;
}

int system_close_from(posix_spawn_file_actions_t *actions, int first)
{
    posix_spawn_file_actions_addclosefrom_np(actions, first);
    return 0;
}

void system_prefer_huge_pages(void *pages, size_t size)
{
    madvise(pages, size, MADV_HUGEPAGE);
}

void system_discard_pages(void *pages, size_t size)
{
    madvise(pages, size, MADV_DONTNEED);
}

int system_current_cpu(void)
{
    const int cpu = sched_getcpu();
    return cpu < 0 ? 0 : cpu;
}

int system_cpu_quota(void)
{
    return cgroup_cpu_quota("/sys/fs/cgroup", "/proc/self/cgroup");
}

int64_t system_free_memory(void)
{
    return cgroup_free_memory("/sys/fs/cgroup", "/proc/self/cgroup", "/proc");
}

/* The kernel reports what all the cores have and it has enabled. */
bool system_has_arm_feature(const char *name)
{
#ifdef __aarch64__
    static const struct {
        const char *name;
        unsigned long word, bit;
    } features[] = {{"simd", AT_HWCAP, HWCAP_ASIMD},
                    {"dotprod", AT_HWCAP, HWCAP_ASIMDDP},
                    {"fp16fml", AT_HWCAP, HWCAP_ASIMDFHM},
                    {"i8mm", AT_HWCAP2, HWCAP2_I8MM},
                    {"bf16", AT_HWCAP2, HWCAP2_BF16}};
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (strcmp(features[i].name, name) == 0)
            return getauxval(features[i].word) & features[i].bit;
#endif
    return false;
}

/* Linux refuses before version 5.16, and while a thread's signal stack is too small for them. */
bool system_allow_tiles(void)
{
#ifdef __x86_64__
    enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
