core_sources += files('attention.c', 'bind.c', 'fused.c', 'pass.c', 'pass_experts.c', 'pass_fused.c',
                      'sequence.c')
worker_sources += files('check.c', 'check_fused.c', 'trial_weights.c', 'mirror.c', 'worker_attention.c')
