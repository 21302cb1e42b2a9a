gguf_sources = files('gguf.c', 'gguf_sniff.c', 'gguf_types.c')
cli_deps = [jansson, math]
cli_sources = gguf_sources + files(
  'cases.c', 'commands.c', 'help.c', 'main.c', 'model.c', 'options.c', 'output.c', 'results.c',
  'shards.c', 'table.c')

# A line for each command.
cli_sources += files('devices.c')
cli_sources += files('formats.c')
cli_sources += files('tune.c')
cli_sources += files('bench.c')
cli_sources += files('check.c')
cli_sources += files('advise.c', 'candidates.c')
cli_sources += files('report.c', 'chart.c', 'page.c')
cli_sources += files('emit.c')
cli_sources += files('cache.c', 'cache_download.c')
cli_deps += declare_dependency(
  dependencies: dependency('libcurl', version: '>=7.85').partial_dependency(compile_args: true, includes: true),
  compile_args: '-DCURL_LIBRARY="@0@"'.format(host_machine.system() == 'darwin' ? 'libcurl.4.dylib' : 'libcurl.so.4'))
