core_sources += files('appraise.c', 'exchange.c', 'history.c', 'transfer.c', 'turn.c')
