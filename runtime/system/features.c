#include "runtime/system/features.h"

#include <string.h>

#include "runtime/system/system.h"

enum { YMM_STATE = 0x6, ZMM_STATE = 0xe6, TILE_STATE = 0x60000 };

static const struct {
    const char *name;
    cpuid_word word;
    int bit;
    uint32_t states;
} x86_features[] = {
    {"fma", LEAF1_ECX, 12, YMM_STATE},         {"f16c", LEAF1_ECX, 29, YMM_STATE},
    {"avx2", LEAF7_EBX, 5, YMM_STATE},         {"avxvnni", LEAF7_1_EAX, 4, YMM_STATE},
    {"avx512f", LEAF7_EBX, 16, ZMM_STATE},     {"avx512dq", LEAF7_EBX, 17, ZMM_STATE},
    {"avx512bw", LEAF7_EBX, 30, ZMM_STATE},    {"avx512vl", LEAF7_EBX, 31, ZMM_STATE},
    {"avx512vbmi", LEAF7_ECX, 1, ZMM_STATE},   {"avx512vnni", LEAF7_ECX, 11, ZMM_STATE},
    {"avx512bf16", LEAF7_1_EAX, 5, ZMM_STATE}, {"amx-bf16", LEAF7_EDX, 22, TILE_STATE},
    {"amx-tile", LEAF7_EDX, 24, TILE_STATE},   {"amx-int8", LEAF7_EDX, 25, TILE_STATE},
};

bool x86_report_has(const x86_report *report, const char *name)
{
    for (size_t i = 0; i < sizeof x86_features / sizeof *x86_features; i++)
        if (strcmp(x86_features[i].name, name) == 0)
            return report->words[x86_features[i].word] >> x86_features[i].bit & 1 &&
                   (report->saved_states & x86_features[i].states) == x86_features[i].states;
    return false;
}

#ifdef __x86_64__
#include <cpuid.h>
#include <pthread.h>

static x86_report own_report;

/* Once, because each CPUID leaves a virtual machine for its host. */
static void read_report(void)
{
    uint32_t *words = own_report.words, last_subleaf = 0, unused;
    __get_cpuid(1, &unused, &unused, &words[LEAF1_ECX], &unused);
    __get_cpuid_count(7, 0, &last_subleaf, &words[LEAF7_EBX], &words[LEAF7_ECX], &words[LEAF7_EDX]);
    if (last_subleaf >= 1)
        __get_cpuid_count(7, 1, &words[LEAF7_1_EAX], &unused, &unused, &unused);
    if (words[LEAF1_ECX] & bit_OSXSAVE)
        __asm__ volatile("xgetbv" : "=a"(own_report.saved_states), "=d"(unused) : "c"(0));
}

bool feature_usable(const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_report);
    return x86_report_has(&own_report, name) &&
           (strcmp(name, "amx-tile") != 0 || system_allow_tiles());
}
#else
bool feature_usable(const char *name)
{
    return system_has_arm_feature(name);
}
#endif
