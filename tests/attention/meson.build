test('attention', executable('test-attention', 'test_attention.c', dependencies: support_dep),
     env: support_env, depends: worker, timeout: 600)
test('graph-lone', executable('test-lone', '../graph/test_lone.c', dependencies: support_dep),
     env: support_env, timeout: 600)
