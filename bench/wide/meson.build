if ggml.found()
  executable(
    'sweep', 'main.c', 'duel.c', 'graphs.c', 'measure.c', 'point.c',
    link_with: contest, link_args: '-l:libgomp.so.1',
    dependencies: [bespoke_dep, ggml, cc.find_library('ggml', dirs: llama_cpp / 'build/bin'),
                   jansson, math],
    c_args: ['-isystem', llama_cpp / 'ggml/src',
             '-DPLUGIN_PATH="@0@"'.format(plugin.full_path()),
             '-DCOMMAND_PATH="@0@"'.format(bespoke.full_path()),
             '-DCACHES_PATH="@0@"'.format(meson.current_build_dir())])
endif
