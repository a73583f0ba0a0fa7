/* ncnn, on the CPU or Vulkan. */
#include "backend.h"

#define CALLS(X)                                                         \
    X(const char *, ncnn_version, (void))                                \
    X(void *, ncnn_net_create, (void))                                   \
    X(void *, ncnn_net_get_option, (void *))                             \
    X(void, ncnn_option_set_num_threads, (void *, int))                  \
    X(void, ncnn_option_set_use_vulkan_compute, (void *, int))           \
    X(int, ncnn_option_get_use_vulkan_compute, (void *))                 \
    X(void, ncnn_option_set_use_fp16_packed, (void *, int))              \
    X(void, ncnn_option_set_use_fp16_storage, (void *, int))             \
    X(void, ncnn_option_set_use_fp16_arithmetic, (void *, int))          \
    X(int, ncnn_net_load_param_memory, (void *, const char *))           \
    X(size_t, ncnn_net_load_model_memory, (void *, const void *))        \
    X(void *, ncnn_mat_create_1d, (int, void *))                         \
    X(void *, ncnn_mat_create_2d, (int, int, void *))                    \
    X(void *, ncnn_mat_create_3d, (int, int, int, void *))               \
    X(void *, ncnn_mat_create_4d, (int, int, int, int, void *))          \
    X(int, ncnn_mat_get_w, (void *))                                     \
    X(int, ncnn_mat_get_h, (void *))                                     \
    X(int, ncnn_mat_get_d, (void *))                                     \
    X(int, ncnn_mat_get_c, (void *))                                     \
    X(void *, ncnn_mat_get_channel_data, (void *, int))                  \
    X(void *, ncnn_extractor_create, (void *))                           \
    X(int, ncnn_extractor_input, (void *, const char *, void *))         \
    X(int, ncnn_extractor_extract, (void *, const char *, void **))      \
    X(void, ncnn_extractor_destroy, (void *))                            \
    X(void, ncnn_mat_destroy, (void *))                                  \
    X(void, ncnn_net_destroy, (void *))

typedef struct {
    struct { CALLS(EK_FIELD) } api;
    void *net, **inputs, **outputs;
    char *layers; /* the text of the .param file */
} session;

static void *new_mat(session *s, const ek_tensor *tensor) {
    const int64_t *size = tensor->shape;
    switch (tensor->rank) {
    case 2: return s->api.ncnn_mat_create_2d((int)size[1], (int)size[0], NULL);
    case 3: return s->api.ncnn_mat_create_3d((int)size[2], (int)size[1], (int)size[0], NULL);
    case 4: return s->api.ncnn_mat_create_4d((int)size[3], (int)size[2], (int)size[1], (int)size[0], NULL);
    default: return s->api.ncnn_mat_create_1d((int)ek_element_count(tensor), NULL);
    }
}

static bool open_model(ek_model *model) {
    static const char *const names[] = {CALLS(EK_NAME) NULL};
    session *s = model->session;
    const ek_config *config = &model->config;
    if (!ek_on(model, "cpu") && !ek_on(model, "gpu")) return ek_lacks_accelerator(model);
    if (!ek_bind(model, names, &s->api)) return false;
    snprintf(model->version, sizeof model->version, "%s", s->api.ncnn_version());
    s->layers = calloc(config->model.size + 1, 1);
    s->inputs = calloc((size_t)config->input_count + 1, sizeof *s->inputs);
    s->outputs = calloc((size_t)config->output_count + 1, sizeof *s->outputs);
    if (!s->layers || !s->inputs || !s->outputs) return ek_fail(model, "out of memory");
    memcpy(s->layers, config->model.data, config->model.size);

    void *options = s->api.ncnn_net_get_option(s->net = s->api.ncnn_net_create());
    s->api.ncnn_option_set_num_threads(options, config->threads);
    s->api.ncnn_option_set_use_vulkan_compute(options, !ek_on(model, "cpu"));
    s->api.ncnn_option_set_use_fp16_packed(options, config->half);
    s->api.ncnn_option_set_use_fp16_storage(options, config->half);
    s->api.ncnn_option_set_use_fp16_arithmetic(options, config->half);
    if (s->api.ncnn_net_load_param_memory(s->net, s->layers)) return ek_fail(model, "ncnn could not load the layers");
    if (!config->weights.data || s->api.ncnn_net_load_model_memory(s->net, config->weights.data) != config->weights.size)
        return ek_fail(model, "ncnn could not load the weights");
    /* With no driver it turns the option off, and carries on. */
    if (!ek_on(model, "cpu") && !s->api.ncnn_option_get_use_vulkan_compute(options)) model->accelerated_share = 0;
    for (int i = 0; i < config->input_count; i++) s->inputs[i] = new_mat(s, &config->inputs[i]);
    return true;
}

/* Channels are padded, so each is copied by itself. */
static bool copy(ek_model *model, void *mat, const ek_tensor *tensor, char *data, bool inwards) {
    session *s = model->session;
    int channels = s->api.ncnn_mat_get_c(mat);
    size_t each = sizeof(float) * (size_t)s->api.ncnn_mat_get_w(mat) * (size_t)s->api.ncnn_mat_get_h(mat) *
                  (size_t)s->api.ncnn_mat_get_d(mat);
    if (each * (size_t)channels != ek_byte_size(tensor)) return ek_fail(model, "%s has another size", tensor->name);
    for (int channel = 0; channel < channels; channel++, data += each) {
        void *held = s->api.ncnn_mat_get_channel_data(mat, channel);
        memcpy(inwards ? held : data, inwards ? data : held, each);
    }
    return true;
}

static bool set_input(ek_model *model, int index, const void *data) {
    session *s = model->session;
    return copy(model, s->inputs[index], &model->config.inputs[index], (char *)data, true);
}

static void drop(session *s, void **mats) {
    for (; mats && *mats; mats++) {
        s->api.ncnn_mat_destroy(*mats);
        *mats = NULL;
    }
}

static void *fed_extractor(ek_model *model) {
    session *s = model->session;
    void *extractor = s->api.ncnn_extractor_create(s->net);
    for (int i = 0; i < model->config.input_count; i++)
        s->api.ncnn_extractor_input(extractor, model->config.inputs[i].name, s->inputs[i]);
    return extractor;
}

static bool run(ek_model *model) {
    session *s = model->session;
    drop(s, s->outputs);
    void *extractor = fed_extractor(model);
    int failed = 0;
    for (int i = 0; i < model->config.output_count && !failed; i++)
        failed = s->api.ncnn_extractor_extract(extractor, model->config.outputs[i].name, &s->outputs[i]);
    s->api.ncnn_extractor_destroy(extractor);
    return !failed || ek_fail(model, "ncnn could not compute an output");
}

static bool get_output(ek_model *model, int index, void *data) {
    session *s = model->session;
    if (!s->outputs[index]) return ek_fail(model, "the model has not run");
    return copy(model, s->outputs[index], &model->config.outputs[index], data, false);
}

static double seconds_to_extract(session *s, void *extractor, const char *blob) {
    void *mat;
    int64_t start = ek_now_ns();
    s->api.ncnn_extractor_extract(extractor, blob, &mat);
    double seconds = (ek_now_ns() - start) * 1e-9;
    s->api.ncnn_mat_destroy(mat);
    return seconds;
}

/* Stock builds time no layers, so each result is asked for in turn. Asking again costs only its unpacking. */
static bool profile(ek_model *model, int runs, ek_operator_time *report, void *context) {
    session *s = model->session;
    while (runs--) {
        void *extractor = fed_extractor(model);
        for (const char *line = s->layers; (line = strchr(line, '\n')); line++) {
            char type[256], name[256], blob[256];
            int reads, writes, at, step;
            if (sscanf(line, "%255[\n]%255[A-Za-z0-9] %255s %d %d%n", blob, type, name, &reads, &writes, &at) != 5) continue;
            for (int i = 0; i <= reads && sscanf(line + at, "%255s%n", blob, &step) == 1; i++) at += step;
            double seconds = seconds_to_extract(s, extractor, blob);
            seconds -= seconds_to_extract(s, extractor, blob);
            report(context, name, type, seconds > 0 ? seconds : 0);
        }
        s->api.ncnn_extractor_destroy(extractor);
    }
    return true;
}

static void close_model(ek_model *model) {
    session *s = model->session;
    drop(s, s->inputs);
    drop(s, s->outputs);
    if (s->net) s->api.ncnn_net_destroy(s->net);
    free(s->inputs);
    free(s->outputs);
    free(s->layers);
}

const ek_backend ek_ncnn = {sizeof(session), open_model, set_input, run, get_output, profile, close_model};
