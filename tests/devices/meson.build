on_device = static_library('on-device', 'on_device.c', dependencies: support_dep)
test_device = executable('test-device', 'test_device.c', link_with: on_device, dependencies: support_dep)
each_bucket = executable('each-bucket', 'each_bucket.c', link_with: on_device, dependencies: support_dep)
