on_device = static_library('on-device', 'on_device.c', dependencies: support_dep)
test_device = executable('test-device', 'test_device.c', link_with: on_device, dependencies: support_dep)
each_bucket = executable('each-bucket', 'each_bucket.c', link_with: on_device, dependencies: support_dep)
sh = find_program('sh')

# Intel's driver loads libraries in a way that the address sanitizer refuses, and PoCL leaks.
if get_option('b_sanitize') != 'none'
  add_test_setup('sanitized', is_default: true, env: support_env + {'OCL_ICD_VENDORS': 'pocl.icd'})
endif

# PoCL keeps what it compiles, here and not in the user's home.
test('device-opencl', test_device, args: 'opencl:0', depends: worker, timeout: 900, priority: 1,
     env: support_env + {'POCL_CACHE_DIR': meson.current_build_dir() / 'pocl'})

test('device-command', python, args: ['-B', '-m', 'unittest', 'test_command'],
     workdir: meson.current_source_dir(), depends: [bespoke, worker], timeout: 300,
     env: {'BESPOKE_COMMAND': bespoke.full_path(), 'PYTHONPATH': meson.current_source_dir() / '../cli'})

foreach vendor, header : {'CUDA': ['cuda.h', cuda_toolkit / 'include'],
                          'HIP': ['hip/hiprtc.h'],
                          'OPENCL': ['CL/cl.h', '/usr/include']}
  test('declarations-' + vendor.to_lower(), sh, args: [files('declarations.sh'), vendor, header])
endforeach

# Under the driver's own name, so that the race finds it too.
mock_gpu = shared_library(
  'cuda', 'mock_gpu.c', 'mock_compiler.c', '../gpu/shim.c', '../gpu/shim_matrix.c',
  '../../jit/gpu/target.c',
  soversion: '1', include_directories: root, dependencies: math,
  c_args: ['-DSHIM_KERNEL="@0@"'.format(meson.current_source_dir() / '../gpu/shim_kernel.h'),
           '-fno-optimize-sibling-calls'],
  override_options: ['b_sanitize=none', 'optimization=2'])
mock_env = support_env + {'LD_LIBRARY_PATH': meson.current_build_dir()}
foreach library : ['CUDA', 'NVRTC', 'HIP', 'HIPRTC']
  mock_env += {'BESPOKE_' + library: mock_gpu.full_path()}
endforeach

test('device-mock', executable('test-mock', 'test_mock.c', link_with: on_device, dependencies: support_dep),
     env: mock_env, depends: [worker, mock_gpu], timeout: 600)
if is_disabler(gpu_race)
  test('device-race', sh, args: ['-c', 'echo "needs the CUDA toolkit"; exit 77'])
else
  mock_ggml = ggml.found() ? shared_library('ggml-cuda', 'mock_ggml.c', dependencies: ggml) : []
  test('device-race', sh, args: [files('whole.sh'), gpu_race, test_device], env: mock_env,
       depends: [worker, mock_gpu, mock_ggml], timeout: 900)
endif
