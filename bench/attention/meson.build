if ggml.found()
  executable('attention-race', 'race.c', link_with: contest, link_args: '-l:libgomp.so.1',
             dependencies: [bespoke_dep, ggml, math])
endif
