project('bespoke', 'c', version: '0.1.0', meson_version: '>=0.61',
        default_options: ['c_std=c11', 'buildtype=release', 'warning_level=3', 'b_lundef=false'])

cc = meson.get_compiler('c')
python = find_program('python3')
add_project_arguments(
  '-D_GNU_SOURCE', '-DBESPOKE_VERSION="@0@"'.format(meson.project_version()),
  '-Wconversion', '-Wshadow', '-Wdouble-promotion', '-Wformat=2', '-Wmissing-prototypes',
  '-Wstrict-prototypes', '-Wundef', '-Wvla', '-Wcast-qual',
  # Callbacks have fixed signatures, and in a struct zero means the default.
  '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  language: 'c')

root = include_directories('.')
math = cc.find_library('m')
jansson = dependency('jansson')
core_deps = [math, dependency('threads'), dependency('sqlite3', version: '>=3.35'),
             dependency('hwloc', version: '>=2.1'), dependency('libxxhash')]

core_sources = files(
  'cache/choices.c', 'cache/kernels.c', 'cache/store.c',
  'jit/ir.c', 'jit/primitives.c', 'jit/target.c',
  'runtime/base.c', 'runtime/context.c', 'runtime/cpu.c', 'runtime/inspect.c',
  'runtime/kernels.c', 'runtime/launch_matmul.c', 'runtime/launch_pack.c', 'runtime/memory.c',
  'runtime/module.c', 'runtime/pool.c', 'runtime/problem.c', 'runtime/protocol.c',
  'runtime/registry.c', 'runtime/search.c', 'runtime/tune.c', 'runtime/weights.c',
  'runtime/worker_client.c',
  'templates/layout.c', 'templates/matmul_header.c', 'templates/matmul_knobs.c',
  'templates/matmul_nest.c',
  'templates/matmul_plan.c', 'templates/matmul_prepare.c', 'templates/matmul_tile.c',
  'templates/matmul_weights.c', 'templates/pack.c', 'templates/probe.c', 'templates/traits.c',
  'templates/format_check.c', 'templates/format_decode.c', 'templates/format_lexer.c',
  'templates/format_parse.c',
  'tuner/race.c', 'tuner/search.c')
worker_sources = files(
  'jit/gccjit.c', 'runtime/worker/check.c', 'runtime/worker/compile.c',
  'runtime/worker/fixture.c', 'runtime/worker/reference.c', 'runtime/worker/timing.c')
headers = files(
  'jit/ir.h', 'jit/primitives.h', 'jit/target.h', 'runtime/protocol.h', 'templates/format.h',
  'templates/layout.h', 'templates/matmul.h', 'templates/matmul_knobs.h',
  'templates/matmul_parts.h', 'templates/pack.h', 'templates/probe.h', 'templates/traits.h')
formats = []
foreach name : ['f32', 'f16', 'bf16', 'q8_0', 'q4_0', 'q5_0', 'q4_K', 'q5_K', 'q6_K']
  formats += files('templates/formats' / name + '.format')
endforeach

embedded = custom_target('embedded', output: 'embedded.c',
                         input: formats + core_sources + worker_sources + headers,
                         command: [python, files('scripts/embed.py'), '@OUTPUT@', '@INPUT@'])
core = static_library('core', core_sources, embedded, include_directories: root, pic: true,
                      dependencies: core_deps, gnu_symbol_visibility: 'hidden')
# For the worker and for tests of the inside. Apps use bespoke_dep.
core_dep = declare_dependency(link_with: core, include_directories: root, dependencies: core_deps)

libbespoke = shared_library('bespoke', link_whole: core, dependencies: core_deps,
                            link_args: '-Wl,--gc-sections')
bespoke_dep = declare_dependency(link_with: libbespoke, include_directories: 'include')

# Debian keeps libgccjit and its header in GCC's own folders, where clang does not look.
gcc = find_program('gcc', required: get_option('gccjit'))
have_worker = gcc.found()
if have_worker
  gcc_folder = run_command(gcc, '-print-file-name=', check: true).stdout().strip()
  gccjit = declare_dependency(
    dependencies: cc.find_library('gccjit', dirs: gcc_folder),
    compile_args: '-idirafter' + gcc_folder / 'include')
  worker_parts = static_library('worker', worker_sources, dependencies: [core_dep, gccjit])
  worker_dep = declare_dependency(link_with: worker_parts, dependencies: [core_dep, gccjit])
  worker = executable('bespoke-worker', 'runtime/worker/main.c', dependencies: worker_dep)
endif

llama_cpp = get_option('llama_cpp')
ggml = dependency('', required: false)
if llama_cpp != ''
  ggml = declare_dependency(
    dependencies: [cc.find_library('ggml-base', dirs: llama_cpp / 'build/bin'),
                   cc.find_library('ggml-cpu', dirs: llama_cpp / 'build/bin')],
    compile_args: ['-isystem', llama_cpp / 'ggml/include'])
endif

subdir('cli')
bespoke = executable('bespoke', cli_sources, dependencies: [bespoke_dep, jansson, math])
first_matmul = executable('first-matmul', 'examples/first_matmul.c', dependencies: bespoke_dep)
subdir('bench')

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found() and have_worker
  subdir('tests')
endif
