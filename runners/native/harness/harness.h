/* The benchmark harness: one job on stdin, records on stdout. `protocol.py` describes both. */
#ifndef EDGEKIT_HARNESS_H
#define EDGEKIT_HARNESS_H

#include "system.h"
#ifndef EK_WITHOUT_NDK
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#endif

#include "edgekit_runner.h"

#define NS_A_SECOND INT64_C(1000000000)
#define TICK_NS (NS_A_SECOND / 4) /* between signs of life */

/* records.c */
typedef struct record {
    char kind[24];
    int64_t number;
    size_t size;
    char *body; /* with a zero after it */
    struct record *next;
} record;

void claim_stdout(void);
record *read_job(void);
void send_record(const char *kind, int64_t number, const void *body, size_t size);
void send_text(const char *kind, int64_t number, const char *text);
void progress(const char *phase); /* also puts off the alarm that ends a harness that hangs */
void set_timeout(unsigned seconds);
void leave(void) __attribute__((noreturn));
void fail(const char *reason) __attribute__((noreturn));
void *allocate(size_t size);
void pause_ns(int64_t ns);

/* job.c */
typedef struct {
    record *records;
    ek_config config;
    const char *id, *model, *weights, *lock;
    int64_t cpus, idle_ns, warm_ns, least_ns, most_ns, least_runs, profile_runs;
    int frame_count;
    const void **feeds; /* by frame and then input; null where a frame leaves an input as it is */
} job;

job parse_job(record *records);
record *next_of(record *from, const char *kind);
int count_of(record *records, const char *kind);
const char *text_of(record *records, const char *kind);
const char **texts_of(record *records, const char *kind); /* ending in a null */

#define EACH(item, records, kind) for (record *item = next_of(records, kind); item; item = next_of(item->next, kind))

/* probes.c */
void start_probes(record *records);
size_t read_to_end(int file, char *text, size_t room);
void send_memory(int pid, const char *kind, const char *label);

/* timing.c */
typedef struct { int64_t start_ns, input_ns, inference_ns, output_ns; } call_time;

void measure(call_time (*timed_call)(const void *), const void *call, const job *job);

/* server.c */
void run_server(const job *job, char **environment);

#endif
