/* LiteRT's compiled model, as in release 2.4. Its C interface changes under the same names, so others are refused. */
#include "backend.h"

#define ABI_MAJOR "1."

enum { CPU = 1, GPU = 2, NPU = 4 };
enum { FOR_READING, FOR_WRITING };
enum { COMPILER_FOLDER = 0, DISPATCH_FOLDER = 1, RUNTIME_FOLDER = 22, ANY_STRING = 8 };
enum { OPERATOR_EVENT = 2, DELEGATE_OPERATOR_EVENT = 4, DELEGATE_PROFILED_EVENT = 8 };
enum { XNNPACK_FORCE_FP16 = 4, GPU_FP16 = 1, GPU_FP32 = 2 };

typedef struct { int tag, padding, type; _Alignas(8) const char *text; } environment_option; /* in a union with doubles */
typedef struct { int32_t opaque[18]; } tensor_type;
typedef struct {
    const char *tag;
    int type;
    uint64_t start_us, elapsed_us;
    size_t memory[6];
    uint64_t node, subgraph;
    int source;
} profiled_event;

#define CALLS(X)                                                                                     \
    X(int, LiteRtGetRuntimeAbiVersion, (const char **))                                              \
    X(int, LiteRtCreateEnvironment, (int, const environment_option *, void **))                      \
    X(int, LiteRtCreateModelFromBuffer, (void *, const void *, size_t, void **))                     \
    X(int, LiteRtCreateOptions, (void **))                                                           \
    X(int, LiteRtSetOptionsHardwareAccelerators, (void *, int))                                      \
    X(int, LiteRtCreateOpaqueOptions, (const char *, void *, void (*)(void *), void **))             \
    X(int, LiteRtAddOpaqueOptions, (void *, void *))                                                 \
    X(int, LiteRtCreateCompiledModel, (void *, void *, void *, void **))                             \
    X(int, LiteRtGetNumModelSignatures, (void *, size_t *))                                          \
    X(int, LiteRtGetModelSignature, (void *, size_t, void **))                                       \
    X(int, LiteRtGetSignatureKey, (void *, const char **))                                           \
    X(int, LiteRtGetSignatureInputTensorByIndex, (void *, size_t, void **))                          \
    X(int, LiteRtGetSignatureOutputTensorByIndex, (void *, size_t, void **))                         \
    X(int, LiteRtGetTensorName, (void *, const char **))                                             \
    X(int, LiteRtGetRankedTensorType, (void *, tensor_type *))                                       \
    X(int, LiteRtGetCompiledModelInputBufferRequirements, (void *, size_t, size_t, void **))         \
    X(int, LiteRtGetCompiledModelOutputBufferRequirements, (void *, size_t, size_t, void **))        \
    X(int, LiteRtCreateManagedTensorBufferFromRequirements, (void *, tensor_type *, void *, void **)) \
    X(int, LiteRtLockTensorBuffer, (void *, void **, int))                                           \
    X(int, LiteRtUnlockTensorBuffer, (void *))                                                       \
    X(int, LiteRtRunCompiledModel, (void *, size_t, size_t, void **, size_t, void **))               \
    X(int, LiteRtCompiledModelGetDelegationMetrics, (void *, void **))                               \
    X(int, LiteRtGetDelegationMetricsTotalNodeCount, (void *, int *))                                \
    X(int, LiteRtGetNumDelegationMetricsAccelerators, (void *, size_t *))                            \
    X(int, LiteRtGetDelegationMetricsAccelerator, (void *, size_t, void **))                         \
    X(int, LiteRtGetAcceleratorDelegationMetricsHardwareType, (void *, int *))                       \
    X(int, LiteRtGetAcceleratorDelegationMetricsDelegatedNodeCount, (void *, int *))                 \
    X(int, LiteRtCompiledModelGetProfiler, (void *, void **))                                        \
    X(int, LiteRtStartProfiler, (void *))                                                            \
    X(int, LiteRtResetProfiler, (void *))                                                            \
    X(int, LiteRtGetNumProfilerEvents, (void *, int *))                                              \
    X(int, LiteRtGetProfilerEvents, (void *, int, profiled_event *))                                 \
    X(void, LiteRtDestroyTensorBuffer, (void *))                                                     \
    X(void, LiteRtDestroyCompiledModel, (void *))                                                    \
    X(void, LiteRtDestroyOptions, (void *))                                                          \
    X(void, LiteRtDestroyModel, (void *))                                                            \
    X(void, LiteRtDestroyEnvironment, (void *))

typedef struct {
    void **buffers; /* in the signature's order */
    int *places;    /* where in that order each tensor of the config is */
} side;

typedef struct {
    struct { CALLS(EK_FIELD) } api;
    void *environment, *file, *options, *compiled, *signature;
    size_t signature_index;
    side inputs, outputs;
} session;

#define CALL(name, ...)                                                                       \
    do {                                                                                      \
        int status = s->api.LiteRt##name(__VA_ARGS__);                                        \
        if (status) return ek_fail(model, "LiteRT's %s failed with status %d", #name, status); \
    } while (0)

__attribute__((format(printf, 3, 4)))
static bool add_option(ek_model *model, const char *group, const char *format, ...) {
    session *s = model->session;
    enum { SIZE = 256 };
    char *toml = malloc(SIZE);
    void *option;
    va_list values;
    if (!toml) return ek_fail(model, "out of memory");
    va_start(values, format);
    vsnprintf(toml, SIZE, format, values);
    va_end(values);
    CALL(CreateOpaqueOptions, group, toml, free, &option);
    CALL(AddOpaqueOptions, s->options, option);
    return true;
}

static bool compile(ek_model *model, int hardware) {
    session *s = model->session;
    const ek_config *config = &model->config;
    const char *folder = config->library_folder;
    environment_option folders[] = {
        {RUNTIME_FOLDER, 0, ANY_STRING, folder},
        {COMPILER_FOLDER, 0, ANY_STRING, folder},
        {DISPATCH_FOLDER, 0, ANY_STRING, folder},
    };
    /* With a folder it loads every accelerator there, which costs memory even if none is used. */
    CALL(CreateEnvironment, !folder || hardware == CPU ? 0 : hardware == GPU ? 1 : 3, folders, &s->environment);
    CALL(CreateModelFromBuffer, s->environment, config->model.data, config->model.size, &s->file);
    CALL(CreateOptions, &s->options);
    CALL(SetOptionsHardwareAccelerators, s->options, hardware | CPU);
    char flags[24] = "", only[128] = "";
    if (config->half && hardware == CPU) snprintf(flags, sizeof flags, "flags = %d\n", XNNPACK_FORCE_FP16);
    /* Otherwise it would prepare every size. */
    if (config->entry) snprintf(only, sizeof only, "selected_signature_keys = [\"%s\"]\n", config->entry);
    const char *profiling = config->profile_folder ? "true" : "false";
    if (!add_option(model, "xnnpack", "num_threads = %d\n%s", config->threads, flags) ||
        !add_option(model, "runtime_options_string", "enable_profiling = %s\n%s", profiling, only) ||
        (hardware == GPU && !add_option(model, "gpu_options", "precision = %d\n", config->half ? GPU_FP16 : GPU_FP32)))
        return false;
    for (const char *const *pair = config->options; hardware == NPU && pair && *pair; pair += 2)
        if (!strcmp(*pair, "max_partitions") && !add_option(model, "compiler_options_string", "max_partitions = %s\n", pair[1]))
            return false;
    CALL(CreateCompiledModel, s->environment, s->file, s->options, &s->compiled);
    return true;
}

/* Allowed the CPU too, it reports success with nothing on the accelerator. */
static bool count_delegated(ek_model *model, int hardware) {
    session *s = model->session;
    void *metrics, *accelerator;
    size_t count;
    int total, delegated = 0;
    CALL(CompiledModelGetDelegationMetrics, s->compiled, &metrics);
    CALL(GetDelegationMetricsTotalNodeCount, metrics, &total);
    CALL(GetNumDelegationMetricsAccelerators, metrics, &count);
    for (size_t i = 0; i < count; i++) {
        int kind, nodes;
        CALL(GetDelegationMetricsAccelerator, metrics, i, &accelerator);
        CALL(GetAcceleratorDelegationMetricsHardwareType, accelerator, &kind);
        CALL(GetAcceleratorDelegationMetricsDelegatedNodeCount, accelerator, &nodes);
        if (kind & hardware) delegated += nodes;
    }
    model->accelerated_share = total ? (double)delegated / total : 0;
    return true;
}

static bool find_signature(ek_model *model) {
    session *s = model->session;
    size_t count;
    CALL(GetNumModelSignatures, s->file, &count);
    for (s->signature_index = 0; s->signature_index < count; s->signature_index++) {
        const char *key;
        CALL(GetModelSignature, s->file, s->signature_index, &s->signature);
        CALL(GetSignatureKey, s->signature, &key);
        if (!model->config.entry || !strcmp(key, model->config.entry)) return true;
    }
    return ek_fail(model, "the model lacks the signature asked for");
}

static bool make_buffers(ek_model *model, side *made, const ek_tensor *tensors, int count, bool inputs) {
    session *s = model->session;
    made->buffers = calloc((size_t)count + 1, sizeof *made->buffers);
    made->places = calloc((size_t)count + 1, sizeof *made->places);
    if (!made->buffers || !made->places) return ek_fail(model, "out of memory");
    int matched = 0;
    for (int place = 0; place < count; place++) {
        void *tensor, *needs;
        const char *name;
        tensor_type type;
        if (inputs) {
            CALL(GetSignatureInputTensorByIndex, s->signature, (size_t)place, &tensor);
            CALL(GetCompiledModelInputBufferRequirements, s->compiled, s->signature_index, (size_t)place, &needs);
        } else {
            CALL(GetSignatureOutputTensorByIndex, s->signature, (size_t)place, &tensor);
            CALL(GetCompiledModelOutputBufferRequirements, s->compiled, s->signature_index, (size_t)place, &needs);
        }
        CALL(GetTensorName, tensor, &name);
        CALL(GetRankedTensorType, tensor, &type);
        CALL(CreateManagedTensorBufferFromRequirements, s->environment, &type, needs, &made->buffers[place]);
        for (int i = 0; i < count; i++)
            if (!strcmp(tensors[i].name, name)) made->places[i] = place, matched++;
    }
    return matched >= count || ek_fail(model, "the model's tensors are not those of its manifest");
}

static bool open_model(ek_model *model) {
    static const char *const names[] = {CALLS(EK_NAME) NULL};
    session *s = model->session;
    const ek_config *config = &model->config;
    const char *abi;
    int hardware = ek_on(model, "cpu") ? CPU : ek_on(model, "gpu") ? GPU : NPU;
    if (hardware == NPU && !ek_on(model, "qualcomm-htp") && !ek_on(model, "google-tensor"))
        return ek_lacks_accelerator(model);
    if (!ek_bind(model, names, &s->api)) return false;
    CALL(GetRuntimeAbiVersion, &abi);
    if (strncmp(abi, ABI_MAJOR, strlen(ABI_MAJOR))) return ek_fail(model, "LiteRT's interface %s is not known", abi);
    return compile(model, hardware) && (hardware == CPU || count_delegated(model, hardware)) && find_signature(model) &&
           make_buffers(model, &s->inputs, config->inputs, config->input_count, true) &&
           make_buffers(model, &s->outputs, config->outputs, config->output_count, false);
}

static bool set_input(ek_model *model, int index, const void *data) {
    session *s = model->session;
    void *buffer = s->inputs.buffers[s->inputs.places[index]], *memory;
    CALL(LockTensorBuffer, buffer, &memory, FOR_WRITING);
    memcpy(memory, data, ek_byte_size(&model->config.inputs[index]));
    CALL(UnlockTensorBuffer, buffer);
    return true;
}

static bool run(ek_model *model) {
    session *s = model->session;
    size_t inputs = (size_t)model->config.input_count, outputs = (size_t)model->config.output_count;
    CALL(RunCompiledModel, s->compiled, s->signature_index, inputs, s->inputs.buffers, outputs, s->outputs.buffers);
    return true;
}

static bool get_output(ek_model *model, int index, void *data) {
    session *s = model->session;
    void *buffer = s->outputs.buffers[s->outputs.places[index]], *memory;
    CALL(LockTensorBuffer, buffer, &memory, FOR_READING);
    memcpy(data, memory, ek_byte_size(&model->config.outputs[index]));
    CALL(UnlockTensorBuffer, buffer);
    return true;
}

static void report_events(const profiled_event *events, int count, ek_operator_time *report, void *context) {
    const int inner = DELEGATE_OPERATOR_EVENT | DELEGATE_PROFILED_EVENT;
    for (int i = 0, position = 0; i < count; i++) {
        /* A delegate that times its own operators is not counted a second time as a whole. */
        bool itemised = i + 1 < count && events[i + 1].type & inner;
        if (!(events[i].type & inner) && (events[i].type != OPERATOR_EVENT || itemised)) continue;
        char name[16];
        snprintf(name, sizeof name, "#%d", position++);
        report(context, name, events[i].tag, events[i].elapsed_us * 1e-6);
    }
}

static bool profile(ek_model *model, int runs, ek_operator_time *report, void *context) {
    session *s = model->session;
    void *profiler;
    CALL(CompiledModelGetProfiler, s->compiled, &profiler);
    while (runs--) {
        int count;
        CALL(ResetProfiler, profiler);
        CALL(StartProfiler, profiler);
        if (!run(model)) return false;
        CALL(GetNumProfilerEvents, profiler, &count);
        profiled_event *events = calloc((size_t)count + 1, sizeof *events);
        if (events && !s->api.LiteRtGetProfilerEvents(profiler, count, events))
            report_events(events, count, report, context);
        free(events);
    }
    return true;
}

static void close_model(ek_model *model) {
    session *s = model->session;
    side *sides[] = {&s->inputs, &s->outputs};
    for (int i = 0; i < 2; i++) {
        for (void **buffer = sides[i]->buffers; buffer && *buffer; buffer++) s->api.LiteRtDestroyTensorBuffer(*buffer);
        free(sides[i]->buffers);
        free(sides[i]->places);
    }
    if (s->compiled) s->api.LiteRtDestroyCompiledModel(s->compiled);
    if (s->options) s->api.LiteRtDestroyOptions(s->options);
    if (s->file) s->api.LiteRtDestroyModel(s->file);
    if (s->environment) s->api.LiteRtDestroyEnvironment(s->environment);
}

const ek_backend ek_tflite = {sizeof(session), open_model, set_input, run, get_output, profile, close_model};
