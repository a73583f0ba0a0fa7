#include "harness.h"

record *next_of(record *from, const char *kind) {
    while (from && strcmp(from->kind, kind)) from = from->next;
    return from;
}

int count_of(record *records, const char *kind) {
    int count = 0;
    EACH(item, records, kind) count++;
    return count;
}

const char *text_of(record *records, const char *kind) {
    record *found = next_of(records, kind);
    return found ? found->body : NULL;
}

static int64_t number_of(record *records, const char *kind) {
    record *found = next_of(records, kind);
    return found ? found->number : 0;
}

const char **texts_of(record *records, const char *kind) {
    const char **texts = allocate(((size_t)count_of(records, kind) + 1) * sizeof *texts), **text = texts;
    EACH(item, records, kind) *text++ = item->body;
    return texts;
}

static const ek_tensor *tensors_of(record *records, const char *kind, int *count) {
    ek_tensor *tensors = allocate((size_t)(*count = count_of(records, kind)) * sizeof *tensors), *tensor = tensors;
    EACH(item, records, kind) {
        char *rest = item->body;
        for (; *rest != ':' && tensor->rank < EK_MAX_RANK; rest++) tensor->shape[tensor->rank++] = strtoll(rest, &rest, 10);
        if (*rest != ':') fail("a tensor has too many axes");
        tensor->type = (ek_type)item->number;
        tensor++->name = rest + 1;
    }
    return tensors;
}

static const ek_state *states_of(record *records, int *count) {
    ek_state *states = allocate((size_t)(*count = count_of(records, "state")) * sizeof *states), *state = states;
    EACH(item, records, "state") *state++ = (ek_state){(int)item->number, (int)strtoll(item->body, NULL, 10)};
    return states;
}

static const ek_backend *backend_named(const char *target) {
    static const struct { const char *target; const ek_backend *backend; } known[] = {
        {"tflite", &ek_tflite}, {"ort", &ek_ort}, {"mnn", &ek_mnn}, {"ncnn", &ek_ncnn}, {"openvino", &ek_openvino},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!strcmp(known[i].target, target)) return known[i].backend;
    fail("the native harness has no such runtime");
}

job parse_job(record *records) {
    const char **files = texts_of(records, "file");
    job parsed = {
        .records = records,
        .id = text_of(records, "id"),
        .model = files[0],
        .weights = files[1],
        .lock = text_of(records, "lock"),
        .cpus = number_of(records, "cpus"),
        .idle_ns = number_of(records, "idle_ns"),
        .warm_ns = number_of(records, "warm_ns"),
        .least_ns = number_of(records, "least_ns"),
        .most_ns = number_of(records, "most_ns"),
        .least_runs = number_of(records, "least_runs"),
        .profile_runs = number_of(records, "profile_runs"),
        .frame_count = (int)number_of(records, "frames"),
        .config = {
            .backend = next_of(records, "argument") ? NULL : backend_named(text_of(records, "target")),
            .libraries = texts_of(records, "library"),
            .library_folder = text_of(records, "library_folder"),
            .entry = text_of(records, "entry"),
            .accelerator = text_of(records, "accelerator"),
            .options = texts_of(records, "option"),
            .threads = (int)number_of(records, "threads"),
            .half = number_of(records, "half"),
            .profile_folder = text_of(records, "profile_folder"),
        },
    };
    ek_config *config = &parsed.config;
    config->inputs = tensors_of(records, "input", &config->input_count);
    config->outputs = tensors_of(records, "output", &config->output_count);
    config->states = states_of(records, &config->state_count);
    parsed.feeds = allocate((size_t)parsed.frame_count * (size_t)config->input_count * sizeof *parsed.feeds);
    EACH(item, records, "feed") parsed.feeds[item->number] = item->body;
    set_timeout((unsigned)number_of(records, "timeout_s"));
    return parsed;
}
