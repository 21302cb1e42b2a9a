core_sources += files(
  'bind.c', 'flow.c', 'fuse.c', 'lone_stages.c', 'lower.c', 'matmul_pass.c', 'node.c',
  'plain_matmul.c', 'plan.c', 'routes.c', 'row_call.c', 'stages.c', 'view.c')
worker_sources += files('check_dots.c', 'check_lone.c', 'check_rows.c', 'reference.c')
