/* Tuners on one machine take turns, so that none times kernels while another works. */
#pragma once

#include <stdbool.h>

/* Zero when it is not held. */
typedef struct {
    bool held;
    int lock;
} timing_turn;

/* A holder that has shown no life for this many seconds is taken to be stopped. */
enum { TURN_SILENCE = 20 };

/* Waits while `goes_on`, which may be NULL, says so. The turn is still not held if the lock file
 * cannot be used or its holder is stopped: the caller then works without it. */
void turn_take(timing_turn *turn, bool (*goes_on)(void *user), void *user);
void turn_show_life(const timing_turn *turn);
void turn_end(timing_turn *turn);
