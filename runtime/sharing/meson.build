core_sources += files('appraise.c', 'exchange.c', 'history.c', 'setting.c', 'transfer.c', 'turn.c')
