#include "runtime/sharing/turn.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "runtime/system/system.h"

enum { POLL_NANOSECONDS = 10000000, POLLS_OF_DOUBT = 30 };

/* Every user must be able to open it. In a sticky folder, Linux refuses O_CREAT on another's. */
static int open_lock(const char *suffix)
{
    const char *chosen = system_variable("BESPOKE_TIMING_LOCK");
    char path[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s%s", chosen ? chosen : "/tmp/bespoke-timing.lock", suffix);
    const int flags = O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK;
    const int made = open(path, flags | O_CREAT | O_EXCL, 0666);
    if (made < 0)
        return open(path, flags);
    fchmod(made, 0666);
    return made;
}

/* A clock that was set back leaves a time in the future. */
static bool is_silent(int lock)
{
    struct stat status;
    const time_t now = time(NULL);
    return fstat(lock, &status) != 0 || status.st_mtime < now - TURN_SILENCE ||
           status.st_mtime > now + TURN_SILENCE;
}

/* A new holder needs a moment to show life, hence the doubt. */
static bool wait_for(int file, int lock, bool (*goes_on)(void *user), void *user)
{
    for (int doubt = 0; flock(file, LOCK_EX | LOCK_NB) != 0;) {
        if (errno != EWOULDBLOCK || (goes_on && !goes_on(user)))
            return false;
        doubt = is_silent(lock) ? doubt + 1 : 0;
        if (doubt == POLLS_OF_DOUBT)
            return false;
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
    }
    return true;
}

/* Closing is not enough if the app has forked meanwhile. */
static void release(int file)
{
    if (file < 0)
        return;
    flock(file, LOCK_UN);
    close(file);
}

/* The next in line holds the gate, so a tuner that has just had its turn cannot push in. */
void turn_take(timing_turn *turn, bool (*goes_on)(void *user), void *user)
{
    const int lock = open_lock(""), gate = open_lock(".gate");
    if (lock >= 0 && gate >= 0)
        wait_for(gate, lock, goes_on, user);
    *turn = (timing_turn){lock >= 0 && wait_for(lock, lock, goes_on, user), lock};
    turn_show_life(turn);
    release(gate);
    if (!turn->held)
        release(lock);
}

void turn_show_life(const timing_turn *turn)
{
    if (turn->held)
        futimens(turn->lock, NULL);
}

void turn_end(timing_turn *turn)
{
    if (turn->held)
        release(turn->lock);
    *turn = (timing_turn){0};
}
