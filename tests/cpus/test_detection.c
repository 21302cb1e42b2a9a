/* Which target a CPU gets, and how many threads. */
#include <sched.h>
#include <sys/stat.h>

#include "runtime/cpu.h"
#include "runtime/system/cgroup.h"
#include "runtime/system/features.h"
#include "tests/support.h"

/* From Intel's and AMD's manuals: the bits of CPUID that each generation sets, among those that
 * matter here. */
static const x86_report nehalem = {{0}, 0x3}, haswell = {{0x20001000, 0x20}, 0x7},
                        alder_lake = {{0x20001000, 0x20, 0, 0, 0x10}, 0x207},
                        skylake = {{0x20001000, 0xc0030020}, 0xe7},
                        cascade_lake = {{0x20001000, 0xc0030020, 0x800}, 0xe7},
                        ice_lake = {{0x20001000, 0xc0030020, 0x802}, 0xe7},
                        sapphire_rapids = {{0x20001000, 0xc0030020, 0x802, 0x3400000, 0x30},
                                           0x602e7},
                        zen4 = {{0x20001000, 0xc0030020, 0x802, 0, 0x20}, 0xe7};

static x86_report pretended;

static bool pretended_has(const char *name)
{
    return x86_report_has(&pretended, name);
}

static const char *choice(x86_report cpu, const char *cap)
{
    const jit_target *target;
    pretended = cpu;
    EXPECT_OK(cpu_choose_target(cap, pretended_has, &target));
    return target->name;
}

static x86_report saving(x86_report cpu, uint32_t states)
{
    cpu.saved_states = states;
    return cpu;
}

static void each_generation_gets_its_best_target(void **state)
{
    assert_string_equal(choice(nehalem, NULL), "portable");
    assert_string_equal(choice(haswell, NULL), "avx2");
    assert_string_equal(choice(alder_lake, NULL), "avx-vnni");
    assert_string_equal(choice(skylake, NULL), "avx512");
    assert_string_equal(choice(cascade_lake, NULL), "avx512-vnni");
    assert_string_equal(choice(ice_lake, NULL), "avx512-vbmi");
    assert_string_equal(choice(sapphire_rapids, NULL), "amx");
    assert_string_equal(choice(zen4, NULL), "avx512-bf16");
}

static void registers_that_the_system_does_not_save_are_not_used(void **state)
{
    assert_string_equal(choice(saving(sapphire_rapids, 0x2e7), NULL), "avx512-bf16");
    assert_string_equal(choice(saving(zen4, 0x7), NULL), "avx2");
    assert_string_equal(choice(saving(zen4, 0x67), NULL), "avx2");
    assert_string_equal(choice(saving(zen4, 0x3), NULL), "portable");
    assert_string_equal(choice(saving(alder_lake, 0), NULL), "portable");
}

static void the_variable_is_a_cap(void **state)
{
    assert_string_equal(choice(zen4, "portable"), "portable");
    assert_string_equal(choice(zen4, " "), "avx512-bf16");
    const jit_target *target;
    const bool on_x86 = target_is_native(&target_avx2);
    const char *const refused[] = {on_x86 ? "neon" : "avx2", "portable avx2", "sse2"};
    for (int i = 0; i < COUNT(refused); i++)
        EXPECT_FAILURE(cpu_choose_target(refused[i], pretended_has, &target), BSK_INVALID,
                       on_x86 ? "avx-vnni avx2 portable" : "neon-fp16 neon-dotprod neon portable");
    if (!on_x86)
        return;
    assert_string_equal(choice(zen4, " AVX512-vnni\r\n"), "avx512-vnni");
    assert_string_equal(choice(zen4, "avx-vnni"), "avx2");
    assert_string_equal(choice(haswell, "avx512"), "avx2");
}

/* scripts/cross names what each of qemu's CPUs must get. */
static void this_cpu_agrees_with_another_witness(void **state)
{
#ifdef __x86_64__
    assert_int_equal(feature_usable("avx2"), !!__builtin_cpu_supports("avx2"));
    assert_int_equal(feature_usable("fma"), !!__builtin_cpu_supports("fma"));
    assert_int_equal(feature_usable("avx512bw"), !!__builtin_cpu_supports("avx512bw"));
    assert_int_equal(feature_usable("avx512vnni"), !!__builtin_cpu_supports("avx512vnni"));
    assert_int_equal(feature_usable("avx512vbmi"), !!__builtin_cpu_supports("avx512vbmi"));
    assert_int_equal(feature_usable("avx512bf16"), !!__builtin_cpu_supports("avx512bf16"));
#endif
    cpu_info cpu;
    EXPECT_OK(cpu_detect(&cpu));
    assert_true(target_is_native(cpu.target) && cpu_runs(cpu.target));
    const char *expected = getenv("BESPOKE_TEST_TARGET");
    if (expected)
        assert_string_equal(cpu.target->name, expected);
}

static void threads_follow_the_affinity_mask(void **state)
{
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    cpu_info cpu;
    EXPECT_OK(cpu_detect(&cpu));
    assert_in_range(cpu.cores, 1, (unsigned)CPU_COUNT(&before));
    if (getenv("BESPOKE_TEST_TARGET")) /* qemu's own threads keep their masks */
        return;
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_OK(cpu_detect(&cpu));
    sched_setaffinity(0, sizeof before, &before);
    assert_int_equal(cpu.cores, 1);
}

static test_path make_group(const test_path *parent, const char *name)
{
    const test_path group = path_in(parent, name);
    assert_int_equal(mkdir(group.text, 0700), 0);
    return group;
}

static void set(const test_path *group, const char *name, const char *text)
{
    const test_path file = path_in(group, name);
    write_file(&file, text);
}

static int quota(const test_path *root, const char *membership)
{
    set(root, "membership", membership);
    const test_path file = path_in(root, "membership");
    return cgroup_cpu_quota(root->text, file.text);
}

static void the_tightest_quota_counts(void **state)
{
    const test_path root = new_folder(), outer = make_group(&root, "a"),
                    inner = make_group(&outer, "b");
    assert_int_equal(cgroup_cpu_quota(root.text, "missing"), INT_MAX);
    set(&inner, "cpu.max", "max 100000\n");
    assert_int_equal(quota(&root, "0::/a/b\n"), INT_MAX);
    set(&root, "cpu.max", "800000 100000\n");
    assert_int_equal(quota(&root, "0::/\n"), 8);
    set(&outer, "cpu.max", "175000 50000\n");
    assert_int_equal(quota(&root, "0::/a/b\n"), 3);
    assert_int_equal(quota(&root, "0::/ab"), 8);
    set(&inner, "cpu.max", "20000 100000\n");
    assert_int_equal(quota(&root, "nonsense\n0::/a/b"), 1);
}

static int64_t free_memory(const test_path *root, const char *membership)
{
    set(root, "membership", membership);
    const test_path file = path_in(root, "membership");
    return cgroup_free_memory(root->text, file.text, root->text);
}

static void free_memory_is_the_least_that_any_group_leaves(void **state)
{
    const test_path root = new_folder(), outer = make_group(&root, "a"),
                    inner = make_group(&outer, "b"), old = make_group(&root, "memory");
    assert_int_equal(free_memory(&root, "0::/a/b\n"), INT64_MAX);
    set(&root, "meminfo", "MemTotal: 9000 kB\nMemAvailable:    8000 kB\n");
    set(&inner, "memory.max", "max\n");
    assert_int_equal(free_memory(&root, "0::/a/b\n"), 8000 << 10);
    set(&outer, "memory.max", "5000000\n");
    set(&outer, "memory.stat", "anon_thp 7\nanon 1000000\nfile 3000000\n");
    assert_int_equal(free_memory(&root, "0::/a/b\n"), 4000000);
    set(&inner, "memory.max", "900000\n");
    set(&inner, "memory.stat", "anon 1000000\n");
    assert_int_equal(free_memory(&root, "0::/a/b\n"), 0);
    set(&old, "memory.limit_in_bytes", "9223372036854771712\n");
    assert_int_equal(free_memory(&root, "3:memory:/docker/1f\n"), 8000 << 10);
    set(&old, "memory.limit_in_bytes", "3000000\n");
    set(&old, "memory.stat", "rss 5\ntotal_rss 1000000\n");
    assert_int_equal(free_memory(&root, "3:memory:/docker/1f\n"), 2000000);
}

static void quotas_of_the_first_version_count_too(void **state)
{
    const test_path root = new_folder(), cpu = make_group(&root, "cpu");
    const char *membership = "5:cpuset:/x\n4:cpuacct,cpu:/docker/1f\n0::/\n";
    set(&cpu, "cpu.cfs_period_us", "100000\n");
    set(&cpu, "cpu.cfs_quota_us", "-1\n");
    assert_int_equal(quota(&root, membership), INT_MAX);
    set(&cpu, "cpu.cfs_quota_us", "250000\n");
    assert_int_equal(quota(&root, membership), 2);
    assert_int_equal(quota(&root, "5:cpuset:/x\n"), INT_MAX);
}

int main(void)
{
    unsetenv("BESPOKE_ISA");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_generation_gets_its_best_target),
        cmocka_unit_test(registers_that_the_system_does_not_save_are_not_used),
        cmocka_unit_test(the_variable_is_a_cap),
        cmocka_unit_test(this_cpu_agrees_with_another_witness),
        cmocka_unit_test(threads_follow_the_affinity_mask),
        cmocka_unit_test(the_tightest_quota_counts),
        cmocka_unit_test(quotas_of_the_first_version_count_too),
        cmocka_unit_test(free_memory_is_the_least_that_any_group_leaves),
    };
    return RUN_TESTS(tests);
}
