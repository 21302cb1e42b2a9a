core_sources += files('code_rows.c', 'element_lanes.c', 'float_rows.c', 'plan.c', 'query_lanes.c',
                      'rows.c', 'scores.c', 'softmax.c', 'stage.c')
headers += files('attention.h', 'parts.h', 'scores.h')
