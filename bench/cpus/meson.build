if gcc.found()
  executable('cpu-kernels', 'kernels.c', dependencies: worker_dep)
endif
