if ggml.found()
  test('quantize', executable('test-quantize', 'test_quantize.c', dependencies: [support_dep, ggml]),
       env: support_env, timeout: 300)
endif
foreach name : ['examples', 'twins']
  test('format-' + name, executable('test-' + name, 'test_' + name + '.c', dependencies: support_dep),
       env: support_env, depends: worker, timeout: 300)
endforeach
