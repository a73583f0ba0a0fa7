/* Reads sensors beside the model, on the device's own clock. The host makes sense of what they say. */
#include "harness.h"

#define MOST_BYTES 32768

size_t read_to_end(int file, char *text, size_t room) {
    size_t size = 0;
    for (ssize_t count; size < room && (count = read(file, text + size, room - size)) > 0;) size += (size_t)count;
    return size;
}

static size_t read_file(const char *path, char *text, size_t room) {
    int file = open(path, O_RDONLY);
    if (file < 0) return 0;
    size_t size = read_to_end(file, text, room);
    close(file);
    return size;
}

void send_memory(int pid, const char *kind, const char *label) {
    char path[32], status[8192];
    snprintf(path, sizeof path, "/proc/%d/status", pid);
    status[read_file(path, status, sizeof status - 1)] = '\0';
    const char *line = strstr(status, label);
    if (line) send_record(kind, strtoll(line + strlen(label), NULL, 10) * 1024, "", 0);
}

static size_t read_command(const char *command, char *text, size_t room) {
    FILE *pipe = popen(command, "r");
    if (!pipe) return 0;
    size_t size = read_to_end(fileno(pipe), text, room);
    pclose(pipe);
    return size;
}

static size_t read_files(const char *paths, const char *end, char *text) {
    size_t size = 0;
    for (const char *path = paths; path < end && size < MOST_BYTES; path += strlen(path) + 1) {
        size += read_file(path, text + size, MOST_BYTES - size - 1);
        text[size++] = '\0';
    }
    return size;
}

static void *sample(void *argument) {
    const record *probe = argument;
    char *sources, *text = allocate(MOST_BYTES);
    int64_t interval = strtoll(probe->body, &sources, 10);
    for (sources++;;) {
        int64_t due = ek_now_ns() + interval;
        size_t size = strcmp(probe->kind, "files") ? read_command(sources, text, MOST_BYTES)
                                                   : read_files(sources, probe->body + probe->size, text);
        send_record("sample", probe->number, text, size);
        pause_ns(due - ek_now_ns());
    }
    return NULL;
}

void start_probes(record *records) {
    pthread_t thread;
    for (; records; records = records->next)
        if (!strcmp(records->kind, "files") || !strcmp(records->kind, "command"))
            pthread_create(&thread, NULL, sample, records);
}
