# The sanitizers cannot follow the shim from one stack to another, and a switch of stacks must not
# become a tail call.
shim_kernel = meson.current_source_dir() / 'shim_kernel.h'
shim = static_library('shim', 'shim.c', 'shim_matrix.c', include_directories: root, pic: true,
                      c_args: ['-DSHIM_KERNEL="@0@"'.format(shim_kernel),
                               '-fno-optimize-sibling-calls'],
                      override_options: ['b_sanitize=none', 'optimization=2'])
gpu_cases = static_library('gpu-cases', 'cases.c', dependencies: support_dep)

gpu_tests = {}
foreach name : ['shim', 'compile']
  gpu_tests += {name: executable('test-gpu-' + name, 'test_' + name + '.c',
                                 link_with: [gpu_cases, shim], dependencies: support_dep)}
endforeach
test('gpu-shim', gpu_tests['shim'], env: support_env, depends: worker, timeout: 900)
# The vendors' compilers leak, and are slow if each allocation is traced. Intel's cannot be
# loaded beside a sanitizer at all.
test('gpu-compile', gpu_tests['compile'], timeout: 7200,
     args: get_option('b_sanitize') == 'none' ? [] : ['dg2'],
     env: {'ASAN_OPTIONS': 'detect_leaks=0:malloc_context_size=0'})
