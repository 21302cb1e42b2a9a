# A search against a budget needs the cores to itself.
foreach name : ['advise', 'commands', 'formats', 'models', 'report', 'tutorial']
  test('cli-' + name, python, args: ['-B', '-m', 'unittest', 'test_' + name],
       workdir: meson.current_source_dir(), env: {'BESPOKE_COMMAND': bespoke.full_path()},
       depends: [bespoke, worker], is_parallel: name in ['advise', 'formats', 'models'], timeout: 600)
endforeach

if cc.get_id() == 'clang'
  gguf_fuzz_flags = ['-fsanitize=fuzzer,address,undefined', '-fno-sanitize-recover=all']
  fuzz_gguf = executable('fuzz-gguf', 'fuzz_gguf.c', gguf_sources, include_directories: root,
                         c_args: gguf_fuzz_flags, link_args: gguf_fuzz_flags)
  gguf_seeds = custom_target('gguf-seeds', input: 'gguf_writer.py', output: 'gguf-seeds',
                             command: [python, '@INPUT@', '@OUTPUT@'])
  test('fuzz-gguf', fuzz_gguf, args: ['-seed=1', '-runs=200000', '-max_len=8192', gguf_seeds],
       timeout: 300)
endif
