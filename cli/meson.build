gguf_sources = files('gguf.c', 'gguf_sniff.c', 'gguf_types.c')
cli_sources = gguf_sources + files(
  'bench.c', 'cases.c', 'check.c', 'devices.c', 'help.c', 'main.c', 'model.c', 'options.c',
  'output.c', 'results.c', 'shards.c', 'table.c', 'tune.c')
cli_deps = [jansson, math]
