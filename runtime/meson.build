core_sources += files(
  'base.c', 'context.c', 'cpu.c', 'inspect.c', 'kernels.c', 'launch_matmul.c', 'launch_pack.c',
  'matmul_operation.c', 'memory.c', 'module.c', 'operation.c',
  'pool.c', 'problem.c', 'protocol.c', 'registry.c', 'run.c', 'search.c', 'shapes.c', 'tune.c',
  'weights.c', 'worker_client.c')
core_sources += files('shares.c', 'topology.c', 'width.c')
worker_sources += files('worker/check.c', 'worker/compile.c',
                        'worker/matmul.c', 'worker/timing.c')
# A GPU's kernels are checked in the library when the worker cannot open it.
core_sources += files('device_memory.c', 'emit.c', 'worker/fixture.c', 'worker/reference.c')
worker_sources += files('worker/gpu.c', 'worker/jobs.c')
headers += files('operation.h', 'protocol.h')
foreach folder : ['system', 'gpu', 'formats', 'sharing', 'attention', 'graph', 'graph_gpu']
  subdir(folder)
endforeach
