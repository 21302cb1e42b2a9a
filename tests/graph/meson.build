sketches = static_library('sketches', 'compare.c', 'decoder.c', 'random_graph.c', 'reference.c',
                          'sketch.c', dependencies: support_dep)
foreach name : ['decode', 'decoders', 'flow', 'lone', 'nodes', 'random', 'rows']
  test('graph-' + name,
       executable('test-' + name, 'test_' + name + '.c', link_with: sketches, dependencies: support_dep),
       env: support_env, depends: worker, timeout: 600)
endforeach
test('graph-example', find_program('sh'), depends: [decoder_layer, worker], timeout: 120,
     env: support_env, args: [files('test_example.sh'), decoder_layer])

# A benchmark, built here because it shares the tests' graphs.
executable('decoders', '../../bench/graph/decoders.c', link_with: sketches, dependencies: support_dep)
