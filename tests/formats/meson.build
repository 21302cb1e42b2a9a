if ggml.found()
  test('quantize', executable('test-quantize', 'test_quantize.c', dependencies: [support_dep, ggml]),
       env: support_env, timeout: 300)
endif
