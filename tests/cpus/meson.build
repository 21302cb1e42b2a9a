foreach name : ['detection', 'targets', 'threads', 'width']
  test(name, executable('test-' + name, 'test_' + name + '.c', dependencies: support_dep),
       env: support_env, depends: worker, timeout: 300)
endforeach
