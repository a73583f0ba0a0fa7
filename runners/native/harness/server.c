/* Starts a vendor's server on the loopback interface, and sends it the requests that the host has written. */
#include "harness.h"

#define MOST_ANSWER_BYTES (8 << 20)
#define LOOK_EVERY_NS (NS_A_SECOND / 100)

static struct {
    int pid;
    struct sockaddr_in address;
    char *answer;
    size_t answer_size;
} server;

/* The server is to take the port that the system hands out here. */
static int free_port(void) {
    socklen_t size = sizeof server.address;
    int probe = socket(AF_INET, SOCK_STREAM, 0);
    server.address.sin_family = AF_INET;
    memcpy(&server.address.sin_addr, (unsigned char[]){127, 0, 0, 1}, 4);
    if (bind(probe, (void *)&server.address, size) || getsockname(probe, (void *)&server.address, &size))
        fail("the device allows no port on its loopback interface");
    close(probe);
    const unsigned char *port = (const unsigned char *)&server.address.sin_port;
    return port[0] << 8 | port[1];
}

/* Of two variables with one name, `getenv` takes the first and the dynamic linker the last. */
static bool is_set(const char *variable, record *records) {
    EACH(setting, records, "setting")
        if (!strncmp(variable, setting->body, (size_t)(strchr(setting->body, '=') - setting->body) + 1)) return true;
    return false;
}

static void start(record *records, char **environment) {
    const char *unset = text_of(records, "unset"), **arguments = texts_of(records, "argument");
    const char **settings = texts_of(records, "setting");
    size_t inherited = 0, count = 0;
    while (environment[inherited]) inherited++;
    const char **variables = allocate((inherited + (size_t)count_of(records, "setting") + 1) * sizeof *variables);
    while (*settings) variables[count++] = *settings++;
    for (; *environment; environment++)
        if (strncmp(*environment, unset, strlen(unset)) && !is_set(*environment, records)) variables[count++] = *environment;
    char port[8];
    snprintf(port, sizeof port, "%d", free_port());
    arguments[count_of(records, "argument") - 1] = port;

    if ((server.pid = fork()) < 0) fail("the device could not start another program");
    if (server.pid) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* the alarm ends only the harness */
    dup2(open("/dev/null", O_RDONLY), 0);
    execve(arguments[0], (char *const *)arguments, (char *const *)variables);
    _exit(127);
}

static void leave_if_it_has_stopped(int wait_options) {
    int status;
    if (waitpid(server.pid, &status, wait_options) != server.pid) return;
    send_record("stopped", status & 127 ? 128 + (status & 127) : status >> 8, "", 0);
    leave();
}

static bool exchange(const record *request) {
    int line = socket(AF_INET, SOCK_STREAM, 0);
    bool open = !connect(line, (void *)&server.address, sizeof server.address) &&
                send(line, request->body, request->size, MSG_NOSIGNAL) == (ssize_t)request->size;
    server.answer_size = open ? read_to_end(line, server.answer, MOST_ANSWER_BYTES) : 0;
    server.answer[server.answer_size] = '\0';
    close(line);
    return server.answer_size;
}

static call_time ask(const record *request, const char *kind) {
    int64_t start = ek_now_ns();
    if (!exchange(request)) leave_if_it_has_stopped(0);
    call_time time = {.start_ns = start, .inference_ns = ek_now_ns() - start};
    send_record(kind, time.inference_ns, server.answer, server.answer_size);
    return time;
}

static call_time timed_request(const void *request) { return ask(request, "timed"); }

static void ask_each(record *records) {
    EACH(request, records, "request") {
        ask(request, "answer");
        progress("checking");
    }
}

void run_server(const job *job, char **environment) {
    server.answer = allocate(MOST_ANSWER_BYTES);
    progress("loading");
    int64_t began = ek_now_ns();
    start(job->records, environment);
    for (record *ready = next_of(job->records, "ready"); !exchange(ready) || !strstr(server.answer, " 200 OK\r\n");) {
        leave_if_it_has_stopped(WNOHANG);
        pause_ns(LOOK_EVERY_NS);
    }
    send_record("loaded", ek_now_ns() - began, server.answer, server.answer_size);
    progress("checking");
    ask_each(job->records);
    if (job->least_runs) {
        measure(timed_request, next_of(job->records, "timed"), job);
        ask_each(job->records);
    }
    send_memory(server.pid, "memory_peak", "VmHWM:");
    kill(server.pid, SIGKILL);
    waitpid(server.pid, NULL, 0);
}
