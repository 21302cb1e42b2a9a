/* Which instruction sets this process can use: the CPU must have them, and the system allow them.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* By GCC's name for the feature. Asking about AMX asks the system for permission to use it. */
bool feature_usable(const char *name);

/* What an x86 CPU answers to CPUID, and which register states the system saves (XCR0). */
typedef enum { LEAF1_ECX, LEAF7_EBX, LEAF7_ECX, LEAF7_EDX, LEAF7_1_EAX, CPUID_WORDS } cpuid_word;
typedef struct {
    uint32_t words[CPUID_WORDS];
    uint32_t saved_states;
} x86_report;

bool x86_report_has(const x86_report *report, const char *name);
