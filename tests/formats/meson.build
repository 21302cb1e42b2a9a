if ggml.found()
  test('quantize', executable('test-quantize', 'test_quantize.c', dependencies: [support_dep, ggml]),
       env: support_env, timeout: 300)
endif
test('format-examples', executable('test-examples', 'test_examples.c', dependencies: support_dep),
     env: support_env, depends: worker, timeout: 300)
