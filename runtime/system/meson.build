if host_machine.system() == 'darwin'
  core_sources += files('macos.c')
else
  core_sources += files('cgroup.c', 'linux.c')
endif
core_sources += files('features.c')
