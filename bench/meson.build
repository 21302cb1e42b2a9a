if ggml.found()
  # GCC's OpenMP library, which the peer's build uses.
  contest = static_library('contest', 'basics.c', 'contest.c', 'peer.c', 'summary.c',
                           dependencies: [bespoke_dep, ggml, math])
  executable('race', 'race.c', link_with: contest, link_args: '-l:libgomp.so.1',
             dependencies: [bespoke_dep, ggml, math])
  # For programs that also load the plug-in and run the command.
  every_route = declare_dependency(
    link_with: contest, link_args: '-l:libgomp.so.1',
    dependencies: [bespoke_dep, ggml, cc.find_library('ggml', dirs: llama_cpp / 'build/bin'), math],
    compile_args: ['-DPLUGIN_PATH="@0@"'.format(plugin.full_path()),
                   '-DCOMMAND_PATH="@0@"'.format(bespoke.full_path()),
                   '-DBENCH_PATH="@0@"'.format(meson.current_build_dir())])
  executable('scaling', 'scaling.c', dependencies: [every_route, dependency('sqlite3')])
endif
executable('overhead', 'overhead.c', dependencies: core_dep,
           c_args: '-DWORKER_PATH="@0@"'.format(worker.full_path()))
foreach folder : ['attention', 'cpus', 'gpu', 'graph', 'model', 'search', 'wide']
  subdir(folder)
endforeach
