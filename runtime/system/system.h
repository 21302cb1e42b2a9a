/* What POSIX leaves to each operating system. linux.c and macos.c each define all of it. */
#pragma once

#include <limits.h>
#include <spawn.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A file for compiled code, which this process can open and load by `path` until it is closed. */
typedef struct {
    int descriptor;
    char path[128];
} code_file;

/* False, with errno, on failure. */
bool code_file_open(code_file *file);
void code_file_close(const code_file *file);

/* The real path of the shared library or program that holds `address`. */
bool system_image_path(const void *address, char path[PATH_MAX]);

/* NULL if it is unset or empty, or if the process has gained privileges. */
const char *system_variable(const char *name);
char **system_environment(void);

/* Connected stream sockets that close on exec. False, with errno, on failure. */
bool system_socket_pair(int ends[2]);
/* Has a child lose every descriptor from `first` up. Returns the spawn flags that this needs. */
int system_close_from(posix_spawn_file_actions_t *actions, int first);

/* Hints for whole pages of private memory. Discarded pages lose their contents. */
void system_prefer_huge_pages(void *pages, size_t size);
void system_discard_pages(void *pages, size_t size);

/* The logical CPU on which the calling thread runs now; 0 if the system does not say. */
int system_current_cpu(void);
/* Whole CPUs that the process's container allows; INT_MAX if there is no limit. */
int system_cpu_quota(void);
/* Bytes that the process can still have without swapping; INT64_MAX if the system does not say. */
int64_t system_free_memory(void);

/* Whether the system lets this process use an AArch64 feature, by GCC's name for it. */
bool system_has_arm_feature(const char *name);
/* Asks for the use of x86's tile registers by every thread of this process. */
bool system_allow_tiles(void);
