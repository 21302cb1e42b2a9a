#include "runtime/protocol.h"

#include <errno.h>
#include <math.h>
#include <poll.h>
#include <sys/socket.h>

/* Adds a transfer's bytes to `done`, or waits until another may get further. */
static bool advance(int socket, short event, ssize_t moved, size_t *done, double deadline)
{
    if (moved > 0) {
        *done += (size_t)moved;
        return true;
    }
    if (moved == 0 || (errno != EAGAIN && errno != EINTR))
        return false;
    const double left = deadline - seconds_now();
    poll(&(struct pollfd){.fd = socket, .events = event}, 1, (int)(1000 * fmax(0, fmin(left, 60))));
    return left > 0;
}

bool socket_send(int socket, const void *bytes, size_t size, double deadline)
{
    for (size_t done = 0; done < size;)
        if (!advance(
                socket, POLLOUT,
                send(socket, (const char *)bytes + done, size - done, MSG_DONTWAIT | MSG_NOSIGNAL),
                &done, deadline))
            return false;
    return true;
}

bool socket_receive(int socket, void *bytes, size_t size, double deadline)
{
    for (size_t done = 0; done < size;)
        if (!advance(socket, POLLIN, recv(socket, (char *)bytes + done, size - done, MSG_DONTWAIT),
                     &done, deadline))
            return false;
    return true;
}
