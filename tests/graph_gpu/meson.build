test_plans = executable('test-gpu-plans', 'test_plans.c', 'twin.c', link_with: [sketches, on_device],
                        dependencies: support_dep)
# PoCL compiles slowly, so it runs only some of the tests unless all are asked for.
test('graph-opencl', test_plans, args: ['opencl:0', 'a*'], depends: worker, timeout: 900,
     env: support_env + {'POCL_CACHE_DIR': meson.current_build_dir() / 'pocl'})
test('graph-mock', test_plans, args: ['cuda:0', '*_are_*'], depends: [worker, mock_gpu], timeout: 900,
     env: mock_env)
test('graph-mock-hip', test_plans, args: ['hip:1', 'matrix_*'], depends: [worker, mock_gpu],
     timeout: 900, env: mock_env)
test_compile = executable('test-graph-compile', 'test_compile.c', dependencies: support_dep)
# The vendors' compilers do not all run beside a sanitizer. The mock's test covers the templates.
if get_option('b_sanitize') == 'none'
  test('graph-gpu-compile', test_compile, env: support_env, timeout: 900)
endif
