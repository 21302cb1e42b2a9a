project('bespoke', 'c', version: '0.1.0', license: 'MIT', meson_version: '>=0.63',
        default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3', 'b_lundef=false',
                          'pkgconfig.relocatable=true'])

cc = meson.get_compiler('c')
python = find_program('python3')
add_project_arguments(
  '-D_GNU_SOURCE', '-DBESPOKE_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion', '-Wshadow', '-Wdouble-promotion', '-Wformat=2', '-Wmissing-prototypes',
  '-Wstrict-prototypes', '-Wundef', '-Wvla', '-Wcast-qual',
  # Callbacks have fixed signatures, and in a struct zero means the default.
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  language: 'c')

darwin = host_machine.system() == 'darwin'
if darwin
  add_project_arguments('-include', meson.current_source_dir() / 'runtime/system/macos_libc.h',
                        language: 'c')
endif

root = include_directories('.')
math = cc.find_library('m')
jansson = dependency('jansson')
core_deps = [math, dependency('threads'), dependency('sqlite3', version: '>=3.35'),
             dependency('hwloc', version: '>=2.4'), dependency('libxxhash')]

# Each folder adds its files to these. `headers` are those that shape generated code.
core_sources = []
worker_sources = []
worker_deps = []
headers = []

# Debian keeps libgccjit and its header in GCC's own folders, where clang does not look.
gcc = find_program('gcc', required: get_option('gccjit'))
if gcc.found()
  gcc_folder = run_command(gcc, '-print-file-name=', check: true).stdout().strip()
  worker_deps += declare_dependency(
    dependencies: cc.find_library('gccjit', dirs: gcc_folder),
    compile_args: '-idirafter' + gcc_folder / 'include')
endif

foreach folder : ['jit', 'templates', 'tuner', 'cache', 'runtime']
  subdir(folder)
endforeach

embedded = custom_target('embedded', output: 'embedded.c',
                         input: formats + core_sources + worker_sources + headers,
                         command: [python, files('scripts/embed.py'), '@OUTPUT@', '@INPUT@'])
core = static_library('core', core_sources, embedded, include_directories: root, pic: true,
                      dependencies: core_deps, gnu_symbol_visibility: 'hidden')
# For the worker and for tests of the inside. Apps use bespoke_dep.
core_dep = declare_dependency(link_with: core, include_directories: root, dependencies: core_deps)

worker_parts = static_library('worker', worker_sources, dependencies: [core_dep, worker_deps])
worker_dep = declare_dependency(link_with: worker_parts, dependencies: [core_dep, worker_deps])
worker = executable('bespoke-worker', 'runtime/worker/main.c', dependencies: worker_dep,
                    install: true, install_dir: get_option('libdir'))

# The library looks for the worker in its own folder.
libbespoke = shared_library('bespoke', link_whole: core, dependencies: core_deps,
                            link_args: darwin ? '-Wl,-dead_strip' : '-Wl,--gc-sections',
                            link_depends: worker, version: meson.project_version(), install: true)
bespoke_dep = declare_dependency(link_with: libbespoke, include_directories: 'include')
meson.override_dependency('bespoke', bespoke_dep)

# Installed files find each other by relative paths, so that the tree can be moved.
libdir = get_option('prefix') / get_option('libdir')
relative_path = [python, '-c', 'import os, sys; print(os.path.relpath(*sys.argv[1:]))']
origin = darwin ? '@loader_path' : '$ORIGIN'
bindir_to_libdir = run_command(relative_path, libdir, get_option('prefix') / get_option('bindir'),
                               check: true).stdout().strip()

llama_cpp = get_option('llama_cpp')
ggml = dependency('', required: false)
if llama_cpp != '' and import('fs').exists(llama_cpp / 'build/bin/libggml-cpu.so')
  ggml = declare_dependency(
    dependencies: [cc.find_library('ggml-base', dirs: llama_cpp / 'build/bin'),
                   cc.find_library('ggml-cpu', dirs: llama_cpp / 'build/bin')],
    compile_args: ['-isystem', llama_cpp / 'ggml/include'])
endif

subdir('cli')
bespoke = executable('bespoke', cli_sources, dependencies: [bespoke_dep, cli_deps], install: true,
                     install_rpath: origin / bindir_to_libdir)
subdir('packaging')
subdir('plugins/ggml')
if meson.is_subproject() or get_option('tests').disabled()
  subdir_done()
endif

first_matmul = executable('first-matmul', 'examples/first_matmul.c', dependencies: bespoke_dep)
decoder_layer = executable('decoder-layer', 'examples/decoder_layer.c', dependencies: bespoke_dep)
executable('ship-tuning', 'examples/ship_tuning.c', dependencies: bespoke_dep)
subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found() and gcc.found()
  subdir('tests')
endif
