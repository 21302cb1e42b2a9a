# The race needs the CUDA toolkit, whose stub stands in for the driver while linking.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
cuda_headers = dependency('', required: false)
gpu_race = disabler()
if nvcc.found()
  toolkit = import('fs').parent(import('fs').parent(nvcc.full_path()))
  cuda_headers = declare_dependency(compile_args: ['-idirafter', toolkit / 'include'])
  cuda_driver = cc.find_library('cuda', dirs: toolkit / 'lib64/stubs', required: false)
  cublas = cc.find_library('cublas', dirs: toolkit / 'lib64', required: false)
  if cuda_driver.found() and cublas.found()
    gpu_race = executable(
      'gpu-race', 'race.c', 'contenders.c', ggml.found() ? 'ggml_contender.c' : [],
      c_args: ggml.found() ? '-DWITH_GGML' : [],
      dependencies: [bespoke_dep, cuda_headers, cuda_driver, cublas, ggml, math])
  endif
endif
