core_sources += files('element_lanes.c', 'plan.c', 'query_lanes.c', 'rows.c', 'scores.c', 'softmax.c',
                      'stage.c')
headers += files('attention.h', 'parts.h', 'scores.h')
