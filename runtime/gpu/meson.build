options = configuration_data()
foreach backend : ['cuda', 'hip', 'opencl']
  options.set10('WITH_' + backend.to_upper(), not get_option(backend).disabled())
endforeach
configure_file(output: 'options.h', configuration: options)

core_sources += files('bind.c', 'check.c', 'device.c', 'driver.c', 'layouts.c', 'library.c',
                      'matmul.c', 'opencl.c')
worker_sources += files('compile.c')
