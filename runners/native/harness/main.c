#include "harness.h"

/* Held until this process ends, so that jobs from different hosts take turns. */
static void wait_for_turn(const char *folder) {
    mkdir(folder, 0777);
    int lock = open(folder, O_RDONLY);
    if (lock < 0) return;
    fcntl(lock, F_SETFD, FD_CLOEXEC);
    for (; flock(lock, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK; pause_ns(TICK_NS)) progress("waiting");
}

static void rest(const char *phase, int64_t ns) {
    for (int64_t until = ek_now_ns() + ns; ek_now_ns() < until; pause_ns(TICK_NS)) progress(phase);
}

static void pin(int64_t cpus) {
    cpu_set_t set;
    memset(&set, 0, sizeof set);
    memcpy(&set, &cpus, sizeof cpus);
    if (sched_setaffinity(0, sizeof set, &set)) fail("the device does not allow those CPUs");
}

typedef struct {
    ek_model *model;
    const ek_config *config;
    const void *const *feeds;
    void *const *outputs;
} call;

static call_time timed_call(const void *argument) {
    const call *call = argument;
    ek_model *model = call->model;
    bool fine = true;
    int64_t start = ek_now_ns();
    for (int i = 0; fine && i < call->config->input_count; i++) fine = !call->feeds[i] || ek_set_input(model, i, call->feeds[i]);
    int64_t fed = ek_now_ns();
    fine = fine && ek_run(model);
    int64_t ran = ek_now_ns();
    for (int i = 0; fine && i < call->config->output_count; i++) fine = ek_get_output(model, i, call->outputs[i]);
    int64_t read = ek_now_ns();
    if (!fine) fail(ek_error(model));
    return (call_time){start, fed - start, ran - fed, read - ran};
}

static void run_frames(ek_model *model, const job *job, void *const *outputs) {
    const ek_config *config = &job->config;
    for (int frame = 0; frame < job->frame_count; frame++) {
        call_time time = timed_call(&(call){model, config, job->feeds + frame * config->input_count, outputs});
        send_record("call", frame, &time, sizeof time);
        for (int i = 0; i < config->output_count; i++) send_record("result", i, outputs[i], ek_byte_size(&config->outputs[i]));
        progress("checking");
    }
}

static void send_operator(void *context, const char *name, const char *type, double seconds) {
    (void)context;
    if (!strcmp(type, "file")) {
        ek_bytes trace = ek_map_file(name);
        unlink(name);
        send_record("trace", 0, trace.data, trace.size);
        ek_unmap_file(trace);
        return;
    }
    char text[640];
    snprintf(text, sizeof text, "%.100s\n%.500s", type, name);
    send_text("operator", (int64_t)(seconds * 1e9), text);
}

static ek_model *load(job *job) {
    char error[EK_ERROR_SIZE], share[32];
    progress("loading");
    int64_t start = ek_now_ns();
    job->config.model = ek_map_file(job->model);
    if (job->weights) job->config.weights = ek_map_file(job->weights);
    ek_model *model = ek_open(&job->config, error);
    if (!model) fail(error);
    send_text("loaded", ek_now_ns() - start, ek_runtime_version(model));
    snprintf(share, sizeof share, "%.4f", ek_accelerated_share(model));
    send_text("share", 0, share);
    return model;
}

static void run_model(job *job) {
    send_memory(getpid(), "memory_before", "VmRSS:");
    ek_model *model = load(job);
    void **outputs = allocate((size_t)job->config.output_count * sizeof *outputs);
    for (int i = 0; i < job->config.output_count; i++) outputs[i] = allocate(ek_byte_size(&job->config.outputs[i]));
    progress("checking");
    run_frames(model, job, outputs);
    if (job->least_runs) {
        const void **feeds = allocate((size_t)job->config.input_count * sizeof *feeds);
        memcpy(feeds, job->feeds, (size_t)job->config.input_count * sizeof *feeds);
        for (int i = 0; i < job->config.state_count; i++) feeds[job->config.states[i].input] = NULL;
        measure(timed_call, &(call){model, &job->config, feeds, outputs}, job);
        run_frames(model, job, outputs);
    }
    if (job->profile_runs && !ek_profile(model, (int)job->profile_runs, send_operator, NULL)) fail(ek_error(model));
    send_memory(getpid(), "memory_peak", "VmHWM:");
    ek_close(model); /* so that no thread of the runtime spins through the baseline */
}

int main(int count, char **arguments, char **environment) {
    (void)count, (void)arguments;
    claim_stdout();
    send_record("hello", getpid(), "", 0);
    job job = parse_job(read_job());
    if (job.lock) wait_for_turn(job.lock);
    start_probes(job.records);
    if (job.cpus) pin(job.cpus); /* after the probes, whose threads stay free */
    rest("idle", job.idle_ns);
    if (job.config.backend) run_model(&job);
    else run_server(&job, environment);
    rest("idle again", job.idle_ns);
    send_text("end", 0, job.id);
    leave();
}
