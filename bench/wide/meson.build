if ggml.found()
  executable('sweep', 'main.c', 'command.c', 'duel.c', 'graphs.c', 'measure.c', 'plans.c', 'point.c',
             ggml_nodes,
             dependencies: [every_route, jansson], c_args: ['-isystem', llama_cpp / 'ggml/src'])
endif
