#include "harness.h"

#define MOST_KEPT 8192

call_time timed_call(ek_model *model, const job *job, const void *const *feeds, void *const *outputs) {
    bool fine = true;
    int64_t start = ek_now_ns();
    for (int i = 0; fine && i < job->config.input_count; i++) fine = !feeds[i] || ek_set_input(model, i, feeds[i]);
    int64_t fed = ek_now_ns();
    fine = fine && ek_run(model);
    int64_t ran = ek_now_ns();
    for (int i = 0; fine && i < job->config.output_count; i++) fine = ek_get_output(model, i, outputs[i]);
    int64_t read = ek_now_ns();
    if (!fine) fail(ek_error(model));
    return (call_time){start, fed - start, ran - fed, read - ran};
}

static int64_t end_of(call_time time) { return time.start_ns + time.input_ns + time.inference_ns + time.output_ns; }

/* An even spread of the calls, however many there are, so that memory does not grow with the run. */
static struct { call_time times[MOST_KEPT]; int64_t count, halvings; } kept;

static void keep(call_time time, int64_t run) {
    if (run & ((INT64_C(1) << kept.halvings) - 1)) return;
    if (kept.count == MOST_KEPT) {
        for (int64_t i = 0; i < MOST_KEPT / 2; i++) kept.times[i] = kept.times[2 * i];
        kept.count /= 2, kept.halvings++;
    }
    kept.times[kept.count++] = time;
}

void measure(ek_model *model, const job *job, void *const *outputs) {
    const void **feeds = allocate((size_t)job->config.input_count * sizeof *feeds);
    memcpy(feeds, job->feeds, (size_t)job->config.input_count * sizeof *feeds);
    for (int i = 0; i < job->config.state_count; i++) feeds[job->config.states[i].input] = NULL;

    progress("warm-up");
    for (int64_t until = ek_now_ns() + job->warm_ns; end_of(timed_call(model, job, feeds, outputs)) < until;) {}

    progress("timing");
    int64_t start = ek_now_ns(), told = start, elapsed, runs = 0;
    do {
        call_time time = timed_call(model, job, feeds, outputs);
        keep(time, runs++);
        elapsed = end_of(time) - start;
        if (end_of(time) - told > TICK_NS) progress("timing"), told = end_of(time);
    } while (elapsed < job->least_ns || (runs < job->least_runs && elapsed < job->most_ns));
    progress("checking");
    send_record("times", runs, kept.times, (size_t)kept.count * sizeof *kept.times);
    free(feeds);
}
