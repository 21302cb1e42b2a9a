# The race needs the CUDA toolkit, whose stub stands in for the driver while linking.
fs = import('fs')
nvcc = find_program('nvcc', required: false)
cuda_toolkit = nvcc.found() ? fs.parent(fs.parent(nvcc.full_path())) : '/usr/local/cuda'
gpu_race = disabler()
if not meson.is_cross_build()
  gpu_race = executable(
    'gpu-race', 'race.c', 'contenders.c', '../basics.c', ggml.found() ? 'ggml_contender.c' : [],
    c_args: ['-idirafter' + cuda_toolkit / 'include', ggml.found() ? '-DWITH_GGML' : []],
    dependencies: [
      cc.find_library('cuda', dirs: cuda_toolkit / 'lib64/stubs', required: false, disabler: true),
      cc.find_library('cublas', dirs: cuda_toolkit / 'lib64', required: false, disabler: true),
      bespoke_dep, ggml, math])
endif
