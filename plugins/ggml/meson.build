have_plugin = llama_cpp != ''
if have_plugin
  ggml_source = llama_cpp / 'ggml'
  host_facts = custom_target(
    'host-facts', output: 'host_facts.h', build_always_stale: true,
    command: [python, files('host_facts.py'), ggml_source, '@OUTPUT@'])
  # ggml's own functions come from the host that loads it, so the checkout need not be built.
  ggml_nodes = files('nodes.c')
  plugin_sources = ggml_nodes + files('buffers.c', 'device.c', 'host.c', 'memory.c', 'schedule.c',
                                      'translate.c', 'weights.c')
  plugin_args = ['-isystem', ggml_source / 'include', '-isystem', ggml_source / 'src', '-DGGML_SHARED']
  plugin = shared_module(
    'ggml-bespoke', plugin_sources, host_facts, dependencies: [bespoke_dep, math],
    gnu_symbol_visibility: 'hidden',
    link_args: '-Wl,-z,nodelete',  # ggml unloads a plug-in that declines; the library must stay
    c_args: plugin_args)
endif
