planted_worker = executable('planted-worker', 'planted.c', '../../runtime/worker/main.c',
                            dependencies: worker_dep, link_args: '-Wl,--wrap=matmul_bind')
sharing_common = static_library('sharing-common', 'common.c', dependencies: support_dep)
foreach name : ['files', 'fleet', 'faults']
  test('sharing-' + name,
       executable('test-' + name, 'test_' + name + '.c', link_with: sharing_common,
                  dependencies: support_dep,
                  c_args: '-DPLANTED_WORKER="@0@"'.format(planted_worker.full_path())),
       env: support_env, depends: [worker, planted_worker], timeout: 600)
endforeach

test('threads', executable('test-threads', 'test_threads.c',
                           dependencies: [bespoke_dep, dependency('threads')]),
     depends: worker, timeout: 300)

test('sharing-commands', python, args: ['-B', '-m', 'unittest', 'test_sharing', 'test_replay'],
     workdir: meson.current_source_dir(), depends: [bespoke, worker, replay], timeout: 600,
     env: {'BESPOKE_COMMAND': bespoke.full_path(), 'REPLAY_COMMAND': replay.full_path(),
           'PYTHONPATH': meson.current_source_dir() / '../cli'})
