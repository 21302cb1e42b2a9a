# What is installed besides the shared library, the worker and the command.
install_subdir('../include', install_dir: get_option('includedir'), strip_directory: true)
install_data('../LICENSE', install_dir: get_option('datadir') / 'doc/bespoke')

# The archive holds one object, in which only the public symbols stay global.
if darwin
  whole = custom_target('whole', input: core, output: 'bespoke.o',
                        command: [cc.cmd_array(), '-r', '-nostdlib', '-Wl,-force_load', '@INPUT@',
                                  '-o', '@OUTPUT@'])
else
  joined = custom_target('joined', input: core, output: 'joined.o',
                         command: [cc.cmd_array(), '-r', '-nostdlib', '-Wl,--whole-archive',
                                   '@INPUT@', '-o', '@OUTPUT@'])
  whole = custom_target('whole', input: joined, output: 'bespoke.o',
                        command: [find_program('objcopy'), '--localize-hidden', '@INPUT@', '@OUTPUT@'])
endif
static_library('bespoke', whole, link_language: 'c', install: true)

import('pkgconfig').generate(
  libbespoke, description: 'Quantized-inference kernels, generated and tuned for the device at hand',
  libraries_private: core_deps, variables: ['worker=${libdir}/bespoke-worker'])

package = {
  'VERSION': meson.project_version(),
  'LIBRARY': import('fs').name(libbespoke.full_path()),
  'LIBDIR_TO_INCLUDEDIR': run_command(relative_path, get_option('prefix') / get_option('includedir'),
                                      libdir, check: true).stdout().strip(),
}
foreach name : ['bespoke-config.cmake', 'bespoke-config-version.cmake']
  configure_file(input: name + '.in', output: name, configuration: package,
                 install_dir: get_option('libdir') / 'cmake/bespoke')
endforeach

install_data('completion.bash', rename: 'bespoke',
             install_dir: get_option('datadir') / 'bash-completion/completions')

# It is made from the command's own help, so the command has to run here.
if not meson.is_cross_build()
  custom_target('man-page', input: '../docs/commands.md', output: 'bespoke.1', capture: true,
                command: [python, files('man_page.py'), bespoke, '@INPUT@'],
                install: true, install_dir: get_option('mandir') / 'man1')
endif
