# The sanitizers cannot follow the shim from one stack to another, and a switch of stacks must not
# become a tail call.
shim_kernel = meson.current_source_dir() / 'shim_kernel.h'
shim = static_library('shim', 'shim.c', 'shim_matrix.c', include_directories: root, pic: true,
                      c_args: ['-DSHIM_KERNEL="@0@"'.format(shim_kernel),
                               '-fno-optimize-sibling-calls'],
                      override_options: ['b_sanitize=none', 'optimization=2'])
gpu_cases = static_library('gpu-cases', 'cases.c', dependencies: support_dep)

foreach name : ['shim', 'compile']
  test('gpu-' + name,
       executable('test-gpu-' + name, 'test_' + name + '.c', link_with: [gpu_cases, shim],
                  dependencies: support_dep),
       env: support_env, timeout: 900)
endforeach
