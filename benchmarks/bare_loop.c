/* Takes a harness's job, and then only calls the runtime in a loop. See harness_overhead.py. */
#include "backend.h"
#include "harness.h"

#define MOST_RUNS 100000

static int ascending(const void *a, const void *b) {
    return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

int main(void) {
    static int64_t times[MOST_RUNS];
    char error[EK_ERROR_SIZE];
    claim_stdout();
    job job = parse_job(read_job());
    sched_setaffinity(0, sizeof job.cpus, (const cpu_set_t *)&job.cpus);
    job.config.model = ek_map_file(job.model);
    if (job.weights) job.config.weights = ek_map_file(job.weights);
    ek_model *model = ek_open(&job.config, error);
    if (!model) fail(error);
    for (int i = 0; i < job.config.input_count; i++) ek_set_input(model, i, job.feeds[i]);

    bool (*run)(ek_model *) = job.config.backend->run;
    run(model);
    for (int64_t until = ek_now_ns() + job.warm_ns; run(model) && ek_now_ns() < until;) {}
    int count = 0;
    for (int64_t until = ek_now_ns() + job.least_ns; count < job.least_runs || (ek_now_ns() < until && count < MOST_RUNS);) {
        int64_t start = ek_now_ns();
        run(model);
        times[count++] = ek_now_ns() - start;
    }
    qsort(times, (size_t)count, sizeof *times, ascending);
    send_record("median", (times[(count - 1) / 2] + times[count / 2]) / 2, "", 0);
    send_text("end", 0, job.id);
    leave();
}
