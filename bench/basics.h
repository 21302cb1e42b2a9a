/* What every race needs, with or without llama.cpp. */
#pragma once

#include <stddef.h>

double seconds_now(void);
/* It sorts the values. */
double median(double *values, int count);
/* Zeroed. Ends the program if there is no memory. */
void *allocate(size_t size);
