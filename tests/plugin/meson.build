peer_programs = llama_cpp / 'build/bin'
backend_ops = find_program(peer_programs / 'test-backend-ops', required: false)
if not (ggml.found() and backend_ops.found())
  test('plugin', find_program('sh'),
       args: ['-c', 'echo "needs -Dllama_cpp=$(scripts/peer llama test-backend-ops)"; exit 77'])
  subdir_done()
endif

ggml_host = [ggml, cc.find_library('ggml', dirs: peer_programs), math]
# The pinned tree is no git checkout, so the real plug-in knows of no commit.
plugin_of_commit = shared_module(
  'of-a-commit', plugin_sources, host_facts, dependencies: [bespoke_dep, math],
  include_directories: include_directories('../../plugins/ggml'), gnu_symbol_visibility: 'hidden',
  c_args: [plugin_args, '-DBUILT_COMMIT="0123abc456def"'])
test('plugin-backend',
     executable('test-backend', 'test_backend.c', dependencies: [support_dep, ggml_host],
                c_args: ['-DTEST_PLUGIN="@0@"'.format(plugin.full_path()),
                         '-DTEST_PLUGIN_OF_COMMIT="@0@"'.format(plugin_of_commit.full_path())]),
     env: support_env, depends: [plugin, plugin_of_commit, worker], timeout: 300)

compare_logits = executable(
  'compare-logits', 'compare_logits.c', c_args: ['-isystem', llama_cpp / 'include'],
  dependencies: [ggml_host, cc.find_library('llama', dirs: peer_programs)])

# The peer's programs have no sanitizer of their own to lend a plug-in that needs one.
sanitizer = ''
if get_option('b_sanitize').contains('address')
  sanitizer = run_command(
    cc.cmd_array(), '-print-file-name=' + (cc.get_id() == 'clang' ?
      'libclang_rt.asan-@0@.so'.format(host_machine.cpu_family()) : 'libasan.so'),
    check: true).stdout().strip()
endif

foreach name : ['logits', 'operations']
  test('plugin-' + name, python, args: ['-B', '-m', 'unittest', 'test_' + name],
       workdir: meson.current_source_dir(), timeout: 900,
       depends: [plugin, worker, bespoke, make_model, compare_logits],
       env: support_env + {'GGML_BACKEND_PATH': plugin.full_path(),
                           'BESPOKE_COMMAND': bespoke.full_path(),
                           'MAKE_MODEL': make_model.full_path(),
                           'COMPARE_LOGITS': compare_logits.full_path(),
                           'TEST_BACKEND_OPS': backend_ops.full_path(),
                           'SANITIZER': sanitizer})
endforeach
