/* ONNX Runtime, whose C interface is one table of functions that only ever grows. */
#include "accelerated.h"

#define API_VERSION 24
#define QNN "QNNExecutionProvider"
#define QNN_PLUGIN "libonnxruntime_providers_qnn.so"
#define MOST_OPTIONS 16
#define MODE "htp_performance_mode"
#define CONTEXT_OPERATOR "EPContext" /* stands for a part that is compiled already */

enum { LOG_ERRORS = 3, DEVICE_ALLOCATOR = 0 };

typedef void logger(void *context, int level, const char *category, const char *id, const char *place, const char *message);

/* X(slot, result, name, parameters). A result that is a pointer is a status, which is null on success. */
#define CALLS(X)                                                                                                      \
    X(2, const char *, GetErrorMessage, (void *))                                                                     \
    X(3, void *, CreateEnv, (int, const char *, void **))                                                             \
    X(6, void *, DisableTelemetryEvents, (void *))                                                                    \
    X(8, void *, CreateSessionFromArray, (void *, const void *, size_t, void *, void **))                             \
    X(9, void *, Run, (void *, void *, const char **, void **, size_t, const char **, size_t, void **))               \
    X(10, void *, CreateSessionOptions, (void **))                                                                    \
    X(14, void *, EnableProfiling, (void *, const char *))                                                            \
    X(24, void *, SetIntraOpNumThreads, (void *, int))                                                                \
    X(49, void *, CreateTensorWithDataAsOrtValue, (void *, void *, size_t, const int64_t *, size_t, int, void **))    \
    X(69, void *, CreateCpuMemoryInfo, (int, int, void **))                                                           \
    X(76, void *, AllocatorFree, (void *, void *))                                                                    \
    X(78, void *, GetAllocatorWithDefaultOptions, (void **))                                                          \
    X(92, void, ReleaseEnv, (void *))                                                                                 \
    X(93, void, ReleaseStatus, (void *))                                                                              \
    X(94, void, ReleaseMemoryInfo, (void *))                                                                          \
    X(95, void, ReleaseSession, (void *))                                                                             \
    X(96, void, ReleaseValue, (void *))                                                                               \
    X(100, void, ReleaseSessionOptions, (void *))                                                                     \
    X(110, void *, SessionEndProfiling, (void *, void *, char **))                                                    \
    X(130, void *, AddSessionConfigEntry, (void *, const char *, const char *))                                       \
    X(216, void *, SessionOptionsAppendExecutionProvider, (void *, const char *, const char **, const char **, size_t)) \
    X(266, void *, SetUserLoggingFunction, (void *, logger *, void *))                                                \
    X(301, void *, RegisterExecutionProviderLibrary, (void *, const char *, const char *))                            \
    X(303, void *, GetEpDevices, (void *, void ***, size_t *))                                                        \
    X(304, void *, SessionOptionsAppendExecutionProvider_V2,                                                          \
      (void *, void *, void **, size_t, const char **, const char **, size_t))                                        \
    X(312, const char *, EpDevice_EpName, (void *))                                                                   \
    X(407, void *, Session_GetEpGraphAssignmentInfo, (void *, void ***, size_t *))                                    \
    X(408, void *, EpAssignedSubgraph_GetEpName, (void *, const char **))                                             \
    X(409, void *, EpAssignedSubgraph_GetNodes, (void *, void ***, size_t *))
#define FIELD(slot, result, name, parameters) result(*name) parameters;
#define TAKE(slot, result, name, parameters) memcpy(&s->api.name, &table[slot], sizeof table[slot]);

typedef struct {
    void *const *(*GetApi)(uint32_t);
    const char *(*GetVersionString)(void);
} api_base;

typedef struct {
    void **memory, **values;
    const char **names;
} side;

typedef struct {
    struct { CALLS(FIELD) } api;
    void *environment, *options, *session, *cpu;
    ek_bytes context; /* the compiled model, if it came from the cache */
    side inputs, outputs;
} session;

static bool succeeded(ek_model *model, void *status) {
    session *s = model->session;
    if (!status) return true;
    ek_fail(model, "%s", s->api.GetErrorMessage(status));
    s->api.ReleaseStatus(status);
    return false;
}

#define CALL(name, ...)                                                \
    do {                                                               \
        if (!succeeded(model, s->api.name(__VA_ARGS__))) return false; \
    } while (0)

static bool bind_api(ek_model *model) {
    static const char *const names[] = {"OrtGetApiBase", NULL};
    session *s = model->session;
    const api_base *(*base)(void);
    if (!ek_bind(model, names, &base)) return false;
    snprintf(model->version, sizeof model->version, "%s", base()->GetVersionString());
    void *const *table = base()->GetApi(API_VERSION);
    if (!table) return ek_fail(model, "ONNX Runtime %s is older than 1.%d", model->version, API_VERSION);
    CALLS(TAKE)
    return true;
}

static void *qnn_device(session *s) {
    void **devices, *status;
    size_t count = 0;
    if ((status = s->api.GetEpDevices(s->environment, &devices, &count))) s->api.ReleaseStatus(status);
    for (size_t i = 0; i < count; i++)
        if (!strcmp(s->api.EpDevice_EpName(devices[i]), QNN)) return devices[i];
    return NULL;
}

/* The provider only logs why it cannot start, and on Android that would go to logcat alone. */
static void log_to_stderr(void *context, int level, const char *category, const char *id, const char *place, const char *message) {
    (void)context, (void)id, (void)place;
    if (level >= LOG_ERRORS) dprintf(2, "ERROR: [%s] %s\n", category, message);
}

/* Qualcomm's provider is a plugin, or in older packages a part of the runtime. */
static bool use_qnn(ek_model *model) {
    static const char *const modes[EK_MODE_COUNT] = {NULL, "sustained_high_performance", "high_performance", "burst", "power_saver"};
    session *s = model->session;
    const char *keys[MOST_OPTIONS + 1], *values[MOST_OPTIONS + 1], *folder = model->config.library_folder;
    size_t count = 0;
    ek_mode mode;
    if (!ek_read_mode(model, &mode)) return false;
    for (const char *const *pair = model->config.options; pair && *pair && count < MOST_OPTIONS; pair += 2)
        if (strcmp(*pair, "performance_mode")) keys[count] = pair[0], values[count++] = pair[1];
    if (mode && !ek_option(model, MODE)) keys[count] = MODE, values[count++] = modes[mode];
    CALL(SetUserLoggingFunction, s->options, log_to_stderr, NULL);
    CALL(AddSessionConfigEntry, s->options, "session.record_ep_graph_assignment_info", "1");
    char plugin[EK_PATH_SIZE];
    snprintf(plugin, sizeof plugin, "%s%s" QNN_PLUGIN, folder ? folder : "", folder ? "/" : "");
    bool registered = qnn_device(s) || succeeded(model, s->api.RegisterExecutionProviderLibrary(s->environment, QNN, plugin));
    void *device = qnn_device(s), *status;
    if (device) CALL(SessionOptionsAppendExecutionProvider_V2, s->options, s->environment, &device, 1, keys, values, count);
    else if ((status = s->api.SessionOptionsAppendExecutionProvider(s->options, "QNN", keys, values, count))) {
        s->api.ReleaseStatus(status); /* it only says that the runtime has no such part */
        return registered && ek_fail(model, "Qualcomm's provider finds no NPU that it supports");
    }
    return true;
}

/* In a compiled model, one node stands for all that the NPU took, so the share can be told only if that was everything. */
static bool count_assigned(ek_model *model, bool compiled) {
    session *s = model->session;
    void **groups, **nodes;
    size_t count, size, total = 0, taken = 0;
    CALL(Session_GetEpGraphAssignmentInfo, s->session, &groups, &count);
    for (size_t i = 0; i < count; i++) {
        const char *provider;
        CALL(EpAssignedSubgraph_GetEpName, groups[i], &provider);
        CALL(EpAssignedSubgraph_GetNodes, groups[i], &nodes, &size);
        total += size;
        if (!strcmp(provider, QNN)) taken += size;
    }
    model->accelerated_share = !taken ? 0 : compiled && taken < total ? -1 : (double)taken / (double)total;
    return true;
}

static bool create_session(ek_model *model, ek_bytes file) {
    session *s = model->session;
    CALL(CreateSessionFromArray, s->environment, file.data, file.size, s->options, &s->session);
    return true;
}

static bool save_context(ek_model *model, const char *path) {
    session *s = model->session;
    model->cache_suspect = true;
    CALL(AddSessionConfigEntry, s->options, "ep.context_enable", "1");
    CALL(AddSessionConfigEntry, s->options, "ep.context_embed_mode", "1");
    CALL(AddSessionConfigEntry, s->options, "ep.context_file_path", path);
    return true;
}

/* The cache holds the compiled model, and the share that was counted as it was compiled. */
static bool create_on_npu(ek_model *model) {
    session *s = model->session;
    ek_bytes file = model->config.model;
    char context[EK_PATH_SIZE], share[EK_PATH_SIZE];
    bool precompiled = memmem(file.data, file.size, "\x22\x09" CONTEXT_OPERATOR, strlen(CONTEXT_OPERATOR) + 2); /* as an op_type */
    bool caches = !precompiled && *model->cache && ek_join(context, model->cache, "context.onnx") && ek_join(share, model->cache, "share");
    if (caches) s->context = ek_map_file(context);
    bool compiles = !precompiled && !s->context.size;
    ek_log log = ek_start_log();
    bool loaded = ek_prepare_qualcomm(model, compiles) && use_qnn(model);
    bool created = loaded && (!caches || !compiles || save_context(model, context)) && create_session(model, s->context.size ? s->context : file);
    ek_finish_log(model, log);
    if (!created || !count_assigned(model, !compiles) || !ek_took_some(model)) return loaded && ek_blame_qualcomm(model);
    if (caches && compiles) ek_write_file(share, &model->accelerated_share, sizeof(double));
    else if (caches) {
        ek_bytes saved = ek_map_file(share);
        if (saved.size == sizeof(double)) memcpy(&model->accelerated_share, saved.data, sizeof(double));
        ek_unmap_file(saved);
    }
    return true;
}

static bool make_values(ek_model *model, side *made, const ek_tensor *tensors, int count) {
    session *s = model->session;
    made->memory = ek_buffers(tensors, count);
    made->values = calloc((size_t)count + 1, sizeof *made->values);
    made->names = calloc((size_t)count + 1, sizeof *made->names);
    if (!made->memory || !made->values || !made->names) return ek_fail(model, "out of memory");
    for (int i = 0; i < count; i++) {
        const ek_tensor *tensor = &tensors[i];
        made->names[i] = tensor->name;
        CALL(CreateTensorWithDataAsOrtValue, s->cpu, made->memory[i], ek_byte_size(tensor), tensor->shape,
             (size_t)tensor->rank, (int)tensor->type, &made->values[i]);
    }
    return true;
}

static bool attempt(ek_model *model) {
    session *s = model->session;
    const ek_config *config = &model->config;
    bool on_npu = ek_on(model, "qualcomm-htp");
    if (!on_npu && !ek_on(model, "cpu")) return ek_lacks_accelerator(model);
    if (!bind_api(model)) return false;
    CALL(CreateEnv, LOG_ERRORS, "edgekit", &s->environment);
    CALL(DisableTelemetryEvents, s->environment);
    CALL(CreateSessionOptions, &s->options);
    CALL(SetIntraOpNumThreads, s->options, config->threads);
    CALL(AddSessionConfigEntry, s->options, "session.use_ort_model_bytes_directly", "1");
    CALL(AddSessionConfigEntry, s->options, "session.use_ort_model_bytes_for_initializers", "1");
    if (config->profile_folder) {
        char prefix[1024];
        snprintf(prefix, sizeof prefix, "%s/profile", config->profile_folder);
        CALL(EnableProfiling, s->options, prefix);
    }
    /* An NPU's file: the CPU's integer kernels could saturate where the NPU's do not. */
    bool is_onnx = config->model.size < 8 || memcmp((const char *)config->model.data + 4, "ORTM", 4);
    if (!on_npu && is_onnx && !ek_option(model, "fuse_qdq")) CALL(AddSessionConfigEntry, s->options, "session.disable_quant_qdq", "1");
    ek_bytes file = {0};
    if (!(on_npu ? create_on_npu(model) : ek_find_entry(model, &file) && create_session(model, file))) return false;
    CALL(CreateCpuMemoryInfo, DEVICE_ALLOCATOR, 0, &s->cpu);
    bool made = make_values(model, &s->inputs, config->inputs, config->input_count) &&
                make_values(model, &s->outputs, config->outputs, config->output_count);
    model->input_memory = s->inputs.memory, model->output_memory = s->outputs.memory;
    return made;
}

static bool open_model(ek_model *model) { return bind_api(model) && ek_open_accelerated(model, attempt); }

static bool set_input(ek_model *model, int index, const void *data) {
    session *s = model->session;
    memcpy(s->inputs.memory[index], data, ek_byte_size(&model->config.inputs[index]));
    return true;
}

static bool run(ek_model *model) {
    session *s = model->session;
    CALL(Run, s->session, NULL, s->inputs.names, s->inputs.values, (size_t)model->config.input_count, s->outputs.names,
         (size_t)model->config.output_count, s->outputs.values);
    return true;
}

static bool get_output(ek_model *model, int index, void *data) {
    session *s = model->session;
    memcpy(data, s->outputs.memory[index], ek_byte_size(&model->config.outputs[index]));
    return true;
}

static bool profile(ek_model *model, int runs, ek_operator_time *report, void *context) {
    session *s = model->session;
    void *allocator;
    char *file;
    while (runs--)
        if (!run(model)) return false;
    CALL(GetAllocatorWithDefaultOptions, &allocator);
    CALL(SessionEndProfiling, s->session, allocator, &file);
    report(context, file, "file", 0);
    CALL(AllocatorFree, allocator, file);
    return true;
}

static void close_model(ek_model *model) {
    session *s = model->session;
    if (s->session) s->api.ReleaseSession(s->session);
    ek_unmap_file(s->context);
    side *sides[] = {&s->inputs, &s->outputs};
    for (int i = 0; i < 2; i++) {
        for (void **value = sides[i]->values; value && *value; value++) s->api.ReleaseValue(*value);
        ek_free_buffers(sides[i]->memory);
        free(sides[i]->values);
        free(sides[i]->names);
    }
    if (s->cpu) s->api.ReleaseMemoryInfo(s->cpu);
    if (s->options) s->api.ReleaseSessionOptions(s->options);
    if (s->environment) s->api.ReleaseEnv(s->environment);
}

const ek_backend ek_ort = {sizeof(session), open_model, set_input, run, get_output, profile, close_model};
