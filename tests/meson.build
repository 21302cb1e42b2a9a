support = static_library('support', 'support.c', dependencies: [worker_dep, cmocka],
                         c_args: ['-DTEST_FORMATS="@0@/formats"'.format(meson.current_source_dir()),
                                  '-DTEST_WORKER="@0@"'.format(worker.full_path())])
support_dep = declare_dependency(link_with: support, dependencies: [worker_dep, cmocka])

support_env = {
  'LSAN_OPTIONS': 'print_suppressions=0:suppressions="@0@"'.format(meson.current_source_dir() / 'leaks.supp'),
}

foreach name : ['matmul', 'first_run', 'primitives', 'ir', 'parser', 'knobs', 'check', 'arguments',
                'processes', 'cache', 'tuner']
  # A search against a budget needs the cores to itself.
  test(name, executable('test-' + name, 'test_' + name + '.c', dependencies: support_dep),
       env: support_env, depends: worker, timeout: 600, is_parallel: name != 'first_run')
endforeach

test_templates = executable('test-templates', 'test_templates.c', dependencies: support_dep)
foreach half : ['0', '1']
  test('templates-' + half, test_templates, args: [half, '2'], env: support_env, timeout: 900,
       priority: 1)
endforeach

# With no worker in the environment, so that the shared library has to find its own.
test('example', find_program('sh'), depends: [first_matmul, worker], timeout: 120,
     args: [files('test_example.sh'), first_matmul])

if ggml.found()
  test('ggml', executable('test-ggml', 'test_ggml.c', dependencies: [support_dep, ggml],
                          c_args: ['-isystem', llama_cpp / 'ggml/src']),
       env: support_env, depends: worker, timeout: 600)
else
  test('ggml', find_program('sh'), args: ['-c', 'echo "needs -Dllama_cpp"; exit 77'])
endif

if cc.get_id() == 'clang'
  fuzz_parser = executable(
    'fuzz-parser', 'fuzz_parser.c',
    parser_sources, files('../templates/layout.c', '../templates/traits.c'),
    include_directories: root, dependencies: core_deps,
    c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
  test('fuzz-parser', find_program('sh'), timeout: 300,
       args: [files('fuzz_parser.sh'), fuzz_parser, '-runs=20000'])
endif

executable('kernel-hashes', 'kernel_hashes.c', dependencies: support_dep)

foreach folder : ['cli', 'attention', 'cpus', 'devices', 'formats', 'gpu', 'graph', 'graph_gpu', 'plugin', 'sharing', 'warm']
  subdir(folder)
endforeach
