#include "harness.h"

static int channel;
static unsigned timeout_s = 60;
static pthread_mutex_t sending = PTHREAD_MUTEX_INITIALIZER;

/* Runtimes print to stdout, so the records take a private copy of it. */
void claim_stdout(void) {
    channel = fcntl(1, F_DUPFD_CLOEXEC, 3);
    dup2(2, 1);
    setpgid(0, 0);
    alarm(timeout_s);
}

/* With any command that a probe has running. */
void leave(void) {
    if (getpgid(0) == getpid()) kill(0, SIGKILL);
    _exit(0);
}

static void write_all(const void *data, size_t size) {
    for (const char *rest = data; size;) {
        ssize_t written = write(channel, rest, size);
        if (written <= 0) leave();
        rest += written, size -= (size_t)written;
    }
}

void send_record(const char *kind, int64_t number, const void *body, size_t size) {
    char header[96];
    int length = snprintf(header, sizeof header, "@%s %lld %lld %zu\n", kind, (long long)number, (long long)ek_now_ns(), size);
    pthread_mutex_lock(&sending);
    write_all(header, (size_t)length);
    write_all(body, size);
    pthread_mutex_unlock(&sending);
}

void send_text(const char *kind, int64_t number, const char *text) { send_record(kind, number, text, strlen(text)); }

void set_timeout(unsigned seconds) { timeout_s = seconds; }

void progress(const char *phase) {
    alarm(timeout_s);
    send_text("phase", 0, phase);
}

void fail(const char *reason) {
    send_text("error", 0, reason);
    leave();
}

void *allocate(size_t size) {
    void *memory = calloc(size + 1, 1);
    if (!memory) fail("out of memory");
    return memory;
}

void pause_ns(int64_t ns) {
    struct timespec rest = {ns / NS_A_SECOND, ns % NS_A_SECOND};
    if (ns > 0) nanosleep(&rest, NULL);
}

static void read_all(char *data, size_t size) {
    while (size) {
        ssize_t count = read(0, data, size);
        if (count <= 0) leave();
        data += count, size -= (size_t)count;
        alarm(timeout_s);
    }
}

static record *read_record(void) {
    char header[96] = "";
    for (size_t at = 0; at < sizeof header - 1 && !strchr(header, '\n'); at++) read_all(header + at, 1);
    record *found = allocate(sizeof *found);
    long long number, time;
    if (sscanf(header, "@%23s %lld %lld %zu", found->kind, &number, &time, &found->size) != 4)
        fail("the job arrived damaged");
    found->number = number;
    found->body = allocate(found->size);
    read_all(found->body, found->size);
    return found;
}

/* The host keeps stdin open for as long as it listens. */
static void *leave_with_the_host(void *unused) {
    for (char byte;;) read_all(&byte, 1);
    return unused;
}

record *read_job(void) {
    record *first = read_record();
    for (record *last = first; strcmp(last->kind, "go"); last = last->next) last->next = read_record();
    pthread_t thread;
    pthread_create(&thread, NULL, leave_with_the_host, NULL);
    return first;
}
