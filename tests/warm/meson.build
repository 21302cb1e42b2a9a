test('warm-calls',
     executable('test-warm-calls', 'test_warm_calls.c', link_with: sketches,
                dependencies: support_dep, link_args: '-Wl,--wrap=mmap64',
                c_args: get_option('b_sanitize').contains('address') ? '-DSANITIZED' : []),
     env: support_env, depends: worker, timeout: 300)
