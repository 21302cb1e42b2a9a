foreach name : ['detection', 'targets', 'threads']
  test(name, executable('test-' + name, 'test_' + name + '.c', dependencies: support_dep),
       env: support_env, timeout: 300)
endforeach
