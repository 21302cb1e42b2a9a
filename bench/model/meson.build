if ggml.found()
  make_model = executable('make-model', 'make_model.c', dependencies: [ggml, math])
endif
