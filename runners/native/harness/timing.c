#include "harness.h"

#define MOST_KEPT 8192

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

void measure(call_time (*timed_call)(const void *), const void *call, const job *job) {
    progress("warm-up");
    for (int64_t until = ek_now_ns() + job->warm_ns; end_of(timed_call(call)) < until;) {}

    progress("timing");
    int64_t start = ek_now_ns(), reported = start, elapsed, runs = 0;
    do {
        call_time time = timed_call(call);
        keep(time, runs++);
        elapsed = end_of(time) - start;
        if (end_of(time) - reported > TICK_NS) progress("timing"), reported = end_of(time);
    } while (elapsed < job->least_ns || (runs < job->least_runs && elapsed < job->most_ns));
    progress("checking");
    send_record("times", runs, kept.times, (size_t)kept.count * sizeof *kept.times);
}
