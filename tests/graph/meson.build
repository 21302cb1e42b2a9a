foreach name : ['decode']
  test('graph-' + name, executable('test-' + name, 'test_' + name + '.c', dependencies: support_dep),
       env: support_env, depends: worker, timeout: 600)
endforeach
