core_sources += files(
  'base.c', 'context.c', 'cpu.c', 'inspect.c', 'kernels.c', 'launch_matmul.c', 'launch_pack.c',
  'memory.c', 'module.c', 'pool.c', 'problem.c', 'protocol.c', 'registry.c', 'search.c', 'tune.c',
  'weights.c', 'worker_client.c')
worker_sources += files('worker/check.c', 'worker/compile.c', 'worker/fixture.c',
                        'worker/reference.c', 'worker/timing.c')
headers += files('protocol.h')
foreach folder : ['system', 'formats', 'sharing', 'attention', 'graph']
  subdir(folder)
endforeach
