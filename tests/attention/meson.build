test('attention', executable('test-attention', 'test_attention.c', dependencies: support_dep),
     env: support_env, depends: worker, timeout: 600)
