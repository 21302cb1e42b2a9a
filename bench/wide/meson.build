if ggml.found()
  executable('sweep', 'main.c', 'duel.c', 'graphs.c', 'measure.c', 'point.c',
             dependencies: [every_route, jansson], c_args: ['-isystem', llama_cpp / 'ggml/src'])
endif
