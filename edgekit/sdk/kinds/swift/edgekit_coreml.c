#include "backend.h"

#include "edgekit_coreml.h"

typedef struct {
    void *loaded, **inputs, **outputs;
    ek_feature *features; /* the inputs, and then the outputs */
} session;

static ek_coreml_calls swift;
static pthread_mutex_t setting = PTHREAD_MUTEX_INITIALIZER;

static bool open_model(ek_model *model) {
    session *s = model->session;
    const ek_config *config = &model->config;
    int inputs = config->input_count, count = inputs + config->output_count;
    s->inputs = ek_buffers(config->inputs, inputs), s->outputs = ek_buffers(config->outputs, config->output_count);
    s->features = calloc((size_t)count, sizeof *s->features);
    if (!s->inputs || !s->outputs || !s->features) return ek_fail(model, "out of memory");
    for (int i = 0; i < count; i++) {
        const ek_tensor *tensor = i < inputs ? &config->inputs[i] : &config->outputs[i - inputs];
        void *values = i < inputs ? s->inputs[i] : s->outputs[i - inputs];
        s->features[i] = (ek_feature){tensor->name, tensor->type == EK_INT32, tensor->rank, tensor->shape, ek_element_count(tensor), values};
    }
    s->loaded = swift.load(config->model.data, config->entry, config->accelerator, model->error);
    return s->loaded != NULL;
}

static bool set_input(ek_model *model, int index, const void *data) {
    memcpy(((session *)model->session)->inputs[index], data, ek_byte_size(&model->config.inputs[index]));
    return true;
}

static bool run(ek_model *model) {
    session *s = model->session;
    int inputs = model->config.input_count;
    return swift.predict(s->loaded, s->features, inputs, s->features + inputs, model->config.output_count, model->error);
}

static bool get_output(ek_model *model, int index, void *data) {
    memcpy(data, ((session *)model->session)->outputs[index], ek_byte_size(&model->config.outputs[index]));
    return true;
}

static void close_model(ek_model *model) {
    session *s = model->session;
    if (s->loaded) swift.unload(s->loaded);
    ek_free_buffers(s->inputs), ek_free_buffers(s->outputs), free(s->features);
}

const ek_backend ek_coreml = {
    .session_size = sizeof(session), .open = open_model, .set_input = set_input, .run = run, .get_output = get_output,
    .close = close_model,
};

/* Core ML opens its own folder, so the "content" of a model is its name. */
static ek_bytes map(void *folder, const char *name) {
    char path[2048];
    snprintf(path, sizeof path, "%s/%s", (const char *)folder, name);
    return strstr(name, ".mlmodelc") ? (ek_bytes){name, 0} : ek_map_file(path);
}

ek_session *ek_coreml_open(const ek_descriptor *descriptor, ek_coreml_calls calls, ek_options options, char *error) {
    pthread_mutex_lock(&setting);
    if (!swift.load) swift = calls;
    pthread_mutex_unlock(&setting);
    options.map = map, options.unmap = ek_unmap_file, options.context = (void *)options.model_folder;
    return ek_session_open(descriptor, &options, error);
}
