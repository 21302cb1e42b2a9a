parser_sources = files('format_check.c', 'format_decode.c', 'format_lexer.c', 'format_numbers.c',
                       'format_parse.c')
core_sources += parser_sources + files(
  'knobs.c', 'layout.c', 'matmul_codes.c', 'matmul_grid.c', 'matmul_header.c', 'matmul_knobs.c', 'matmul_matrix.c', 'matmul_nest.c', 'matmul_plan.c',
  'matmul_prepare.c', 'matmul_tile.c', 'matmul_weights.c',
  'numbers.c', 'pack.c', 'probe.c', 'traits.c')
headers += files('format.h', 'integers.h', 'knobs.h', 'layout.h', 'matmul.h', 'matmul_knobs.h', 'matmul_parts.h', 'numbers.h', 'pack.h', 'probe.h',
                 'traits.h')
foreach folder : ['formats', 'graph', 'attention', 'gpu', 'graph_gpu']
  subdir(folder)
endforeach
