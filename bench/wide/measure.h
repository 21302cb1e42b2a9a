/* Each of these works in a process of its own, and a crash there ends only that. */
#pragma once

#include "point.h"

typedef struct {
    double ratio;           /* Bespoke's speed over llama.cpp's; 0 if the process failed */
    double seconds, spread; /* as in contest_result */
    double difference;      /* relative L2, between the two results; 0 if they were not compared */
} outcome;

/* The sweep has two caches of its own, and only one of them ever holds a tuned choice. */
outcome measure(const point *p, bool tuned);
void measure_tune(const point *p, double budget);
/* Fills the cache that `measure` would fill, and times nothing. */
void measure_compile(const point *p, bool tuned);
