/* Preloaded into a job, it stands for a disk that hangs: while the file STALL_GATE exists, a sync of a file whose
 * path holds STALL_PATH waits. It writes to the gate to say that one does. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int file) {
    char link[64], path[4096] = {0};
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) > 0 && strstr(path, getenv("STALL_PATH"))) {
        for (int gate; (gate = open(getenv("STALL_GATE"), O_WRONLY)) >= 0; usleep(50000)) {
            if (write(gate, "!", 1) < 0) abort();
            close(gate);
        }
    }
    return syscall(SYS_fdatasync, file);
}
