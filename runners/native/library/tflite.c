/* LiteRT's compiled model, on the CPU, the GPU or an NPU. */
#include "tflite.h"

#define ABI_MAJOR "1."

enum { FOR_READING, FOR_WRITING };
enum { OPERATOR_EVENT = 2, DELEGATE_OPERATOR_EVENT = 4, DELEGATE_PROFILED_EVENT = 8 };
enum { XNNPACK_8_BITS = 1 | 2, XNNPACK_FORCE_FP16 = 4, XNNPACK_TRANSIENT_INDIRECTION = 32 };
enum { GPU_FP16 = 1, GPU_FP32 = 2 };

bool ek_litert_failed(ek_model *model, const char *call, int status) {
    static const struct { int status; const char *meaning; } known[] = {
        {1, "an invalid argument"}, {2, "out of memory"}, {3, "a runtime failure"}, {5, "not supported"},
        {6, "not found"}, {8, "a wrong version"}, {500, "a file cannot be read"}, {501, "an invalid model"},
        {502, "a library does not load"}, {504, "the model does not compile"}, {4000, "the runtime is of another release"},
        {4001, "the compiler is of another release"}, {4002, "the model was compiled by another release"},
    };
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i].status == status) return ek_fail(model, "LiteRT's %s failed with status %d, %s", call, status, known[i].meaning);
    return ek_fail(model, "LiteRT's %s failed with status %d", call, status);
}

bool ek_litert_add_options(ek_model *model, const char *group, const char *format, ...) {
    session *s = model->session;
    char *toml;
    void *option;
    va_list values;
    va_start(values, format);
    int length = vasprintf(&toml, format, values);
    va_end(values);
    if (length < 0) return ek_fail(model, "out of memory");
    CALL(CreateOpaqueOptions, group, toml, free, &option);
    CALL(AddOpaqueOptions, s->options, option);
    return true;
}

bool ek_litert_find_signature(ek_model *model, void *file, void **signature, size_t *index) {
    session *s = model->session;
    size_t count;
    CALL(GetNumModelSignatures, file, &count);
    for (*index = 0; *index < count; ++*index) {
        const char *key;
        CALL(GetModelSignature, file, *index, signature);
        CALL(GetSignatureKey, *signature, &key);
        if (!model->config.entry || !strcmp(key, model->config.entry)) return true;
    }
    return ek_fail(model, "the model lacks the signature asked for");
}

static bool read_model(ek_model *model) {
    session *s = model->session;
    const ek_config *config = &model->config;
    CALL(CreateModelFromBuffer, s->shared->handle, config->model.data, config->model.size, &s->file);
    CALL(CreateOptions, &s->options);
    CALL(SetOptionsHardwareAccelerators, s->options, s->hardware | CPU);
    char flags[80] = "", only[128] = "";
    /* Indirection buffers then lie in the one workspace, or each size would keep its own. Flags replace the defaults. */
    int wanted = (config->half && s->hardware == CPU) * XNNPACK_FORCE_FP16 | config->shares_weights * XNNPACK_TRANSIENT_INDIRECTION;
    const char *cache = config->shares_weights ? "weight_cache_file_path = \":memory\"\n" : "";
    if (wanted) snprintf(flags, sizeof flags, "flags = %d\n%s", wanted | XNNPACK_8_BITS, cache);
    /* Otherwise it would prepare every size. */
    if (config->entry && !config->shares_weights) snprintf(only, sizeof only, "selected_signature_keys = [\"%s\"]\n", config->entry);
    const char *profiling = config->profile_folder ? "true" : "false";
    return ek_litert_add_options(model, "xnnpack", "num_threads = %d\n%s", config->threads, flags) &&
           ek_litert_add_options(model, "runtime_options_string", "enable_profiling = %s\n%s", profiling, only);
}

static bool create(ek_model *model) {
    session *s = model->session;
    CALL(CreateCompiledModel, s->shared->handle, s->file, s->options, &s->compiled);
    return true;
}

/* Allowed the CPU too, it reports success with nothing on the GPU. How it split the model is only in its log. */
static bool count_on_gpu(ek_model *model) {
    session *s = model->session;
    bool whole;
    CALL(CompiledModelIsNonCpuFullyAccelerated, s->compiled, &whole);
    const char *split = strstr(model->log, " operations will run on the GPU, and the remaining ");
    while (split && split > model->log && split[-1] >= '0' && split[-1] <= '9') split--;
    int taken, left;
    if (!whole && split && sscanf(split, "%d operations will run on the GPU, and the remaining %d", &taken, &left) == 2)
        model->accelerated_share = (double)taken / (taken + left);
    else model->accelerated_share = whole ? 1 : strstr(model->log, "No operations will run") ? 0 : -1;
    return true;
}

static bool compile_for_gpu(ek_model *model) {
    session *s = model->session;
    const ek_config *config = &model->config;
    size_t accelerators;
    CALL(GetNumAccelerators, s->shared->handle, &accelerators);
    if (accelerators < 2) return ek_fail(model, "LiteRT's GPU accelerator, libLiteRt*Accelerator.so, is missing or does not load");
    char caching[EK_PATH_SIZE + 128] = "";
    if ((model->cache_suspect = *model->cache))
        snprintf(caching, sizeof caching, "serialization_dir = \"%s\"\nmodel_cache_key = \"model\"\nserialize_program_cache = true\n",
                 model->cache);
    if (!ek_litert_add_options(model, "gpu_options", "precision = %d\n%s", config->half ? GPU_FP16 : GPU_FP32, caching)) return false;
    ek_log log = ek_start_log();
    bool created = create(model);
    ek_finish_log(model, log);
    return created && count_on_gpu(model);
}

/* An NPU's compiler and its buffers do not touch what runs, so there only runs and closing take turns. */
static void take_turn(session *s, int hardware) {
    if (s->hardware & hardware) pthread_mutex_lock(&s->shared->busy);
}

static bool end_turn(session *s, int hardware, bool result) {
    if (s->hardware & hardware) pthread_mutex_unlock(&s->shared->busy);
    return result;
}

/* Sizes every tensor of a signature from its inputs. */
static bool allocate_tensors(ek_model *model, size_t signature_index) {
    session *s = model->session;
    size_t count = (size_t)model->config.output_count;
    tensor_layout *layouts = calloc(count + 1, sizeof *layouts);
    if (!layouts) return ek_fail(model, "out of memory");
    int status = s->api.LiteRtGetCompiledModelOutputTensorLayouts(s->compiled, signature_index, count, layouts, true);
    free(layouts);
    return !status || ek_litert_failed(model, "GetCompiledModelOutputTensorLayouts", status);
}

/* Another converter's file may leave an output's shape open, or hold a wrong one. True if it did. */
static bool correct_layout(tensor_layout *layout, const ek_tensor *tensor) {
    bool differs = (int)layout->rank != tensor->rank;
    if (tensor->rank > MOST_AXES) return false;
    for (int axis = 0; axis < tensor->rank; axis++) {
        differs |= layout->sizes[axis] != tensor->shape[axis];
        layout->sizes[axis] = (int32_t)tensor->shape[axis];
    }
    layout->rank = (unsigned)tensor->rank & 127;
    return differs;
}

static bool make_buffers(ek_model *model, void *signature, side *made, const ek_tensor *tensors, int count, bool inputs) {
    session *s = model->session;
    made->buffers = calloc((size_t)count + 1, sizeof *made->buffers);
    made->places = calloc((size_t)count + 1, sizeof *made->places);
    made->memory = calloc((size_t)count + 1, sizeof *made->memory);
    if (!made->buffers || !made->places || !made->memory) return ek_fail(model, "out of memory");
    *(inputs ? &model->input_memory : &model->output_memory) = made->memory;
    int matched = 0;
    bool allocated = false;
    for (int place = 0; place < count; place++) {
        void *tensor, *needs;
        const char *name;
        tensor_type type;
        if (inputs) CALL(GetSignatureInputTensorByIndex, signature, (size_t)place, &tensor);
        else CALL(GetSignatureOutputTensorByIndex, signature, (size_t)place, &tensor);
        CALL(GetTensorName, tensor, &name);
        CALL(GetRankedTensorType, tensor, &type);
        for (int i = 0; i < count; i++)
            if (!strcmp(tensors[i].name, name) && correct_layout(&type.layout, &tensors[i]) && !inputs && !allocated)
                if (!(allocated = allocate_tensors(model, s->signature_index))) return false;
        if (inputs) CALL(GetCompiledModelInputBufferRequirements, s->compiled, s->signature_index, (size_t)place, &needs);
        else CALL(GetCompiledModelOutputBufferRequirements, s->compiled, s->signature_index, (size_t)place, &needs);
        CALL(CreateManagedTensorBufferFromRequirements, s->shared->handle, &type, needs, &made->buffers[place]);
        void *memory;
        if (s->hardware != CPU || s->api.LiteRtGetTensorBufferHostMemory(made->buffers[place], &memory)) memory = NULL;
        for (int i = 0; i < count; i++)
            if (!strcmp(tensors[i].name, name)) made->places[i] = place, made->memory[i] = memory, matched++;
    }
    return matched >= count || ek_fail(model, "the model's tensors are not those of its manifest");
}

static bool compile_file(ek_model *model) {
    session *s = model->session;
    void *signature;
    if (!(s->users = malloc(sizeof *s->users))) return ek_fail(model, "out of memory");
    *s->users = 1;
    return read_model(model) && ek_litert_find_signature(model, s->file, &signature, &s->signature_index) &&
           (s->hardware == CPU ? create : s->hardware == GPU ? compile_for_gpu : ek_litert_compile_for_npu)(model) &&
           /* The first signature is the largest. If the workspace grew later, the old and the new would both exist for a while. */
           (!model->config.shares_weights || allocate_tensors(model, 0));
}

static bool join_sibling(ek_model *model) {
    session *s = model->session;
    const session *other = model->config.sibling->session;
    void *signature;
    s->file = other->file, s->options = other->options, s->compiled = other->compiled, s->users = other->users;
    ++*s->users;
    return ek_litert_find_signature(model, s->file, &signature, &s->signature_index);
}

static bool compile(ek_model *model) {
    session *s = model->session;
    const ek_config *config = &model->config;
    void *signature;
    size_t index;
    return (config->sibling ? join_sibling : compile_file)(model) &&
           ek_litert_find_signature(model, s->file, &signature, &index) && /* an NPU's compiler edits the model */
           make_buffers(model, signature, &s->inputs, config->inputs, config->input_count, true) &&
           make_buffers(model, signature, &s->outputs, config->outputs, config->output_count, false);
}

static bool bind_api(ek_model *model) {
    static const char *const names[] = {CALLS(EK_NAME) NULL};
    session *s = model->session;
    const char *abi = ABI_MAJOR;
    int (*read_abi)(const char **) = (int (*)(const char **))ek_symbol(model, "LiteRtGetRuntimeAbiVersion"); /* from 2.4 */
    if (read_abi) read_abi(&abi);
    if (strncmp(abi, ABI_MAJOR, strlen(ABI_MAJOR))) return ek_fail(model, "LiteRT's interface %s is not known", abi);
    return ek_bind(model, names, &s->api);
}

static bool attempt(ek_model *model) {
    session *s = model->session;
    s->hardware = ek_on(model, "cpu") ? CPU : ek_on(model, "gpu") ? GPU : NPU;
    if (s->hardware == NPU && !(s->vendor = ek_litert_vendor(model))) return ek_lacks_accelerator(model);
    if (!bind_api(model) || (s->hardware == NPU && !ek_has_folder(model)) || !ek_litert_share_environment(model)) return false;
    take_turn(s, GPU);
    return end_turn(s, GPU, compile(model));
}

static bool open_model(ek_model *model) { return bind_api(model) && ek_open_accelerated(model, attempt); }

static bool copy_in(ek_model *model, int index, const void *data) {
    session *s = model->session;
    void *buffer = s->inputs.buffers[s->inputs.places[index]], *memory;
    CALL(LockTensorBuffer, buffer, &memory, FOR_WRITING);
    memcpy(memory, data, ek_byte_size(&model->config.inputs[index]));
    CALL(UnlockTensorBuffer, buffer);
    return true;
}

static bool compute(ek_model *model) {
    session *s = model->session;
    size_t inputs = (size_t)model->config.input_count, outputs = (size_t)model->config.output_count;
    void **given = s->inputs.buffers, **taken = s->outputs.buffers;
    if (s->options_each_run && !s->api.LiteRtRunCompiledModelWithOptions(s->compiled, s->signature_index, inputs, given, outputs, taken, s->options))
        return true;
    CALL(RunCompiledModel, s->compiled, s->signature_index, inputs, given, outputs, taken);
    s->options_each_run = false; /* Qualcomm's dispatch library refuses a mode if the process's first model had none */
    return true;
}

static bool copy_out(ek_model *model, int index, void *data) {
    session *s = model->session;
    void *buffer = s->outputs.buffers[s->outputs.places[index]], *memory;
    CALL(LockTensorBuffer, buffer, &memory, FOR_READING);
    memcpy(data, memory, ek_byte_size(&model->config.outputs[index]));
    CALL(UnlockTensorBuffer, buffer);
    return true;
}

static bool set_input(ek_model *model, int index, const void *data) {
    take_turn(model->session, GPU);
    return end_turn(model->session, GPU, copy_in(model, index, data));
}

static bool run(ek_model *model) {
    take_turn(model->session, GPU | NPU);
    return end_turn(model->session, GPU | NPU, compute(model));
}

static bool get_output(ek_model *model, int index, void *data) {
    take_turn(model->session, GPU);
    return end_turn(model->session, GPU, copy_out(model, index, data));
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
    if (!s->shared) return;
    take_turn(s, GPU | NPU);
    side *sides[] = {&s->inputs, &s->outputs};
    for (int i = 0; i < 2; i++) {
        for (void **buffer = sides[i]->buffers; buffer && *buffer; buffer++) s->api.LiteRtDestroyTensorBuffer(*buffer);
        free(sides[i]->buffers);
        free(sides[i]->places);
        free(sides[i]->memory);
    }
    if (s->users && !--*s->users) {
        if (s->compiled) s->api.LiteRtDestroyCompiledModel(s->compiled);
        if (s->options) s->api.LiteRtDestroyOptions(s->options);
        if (s->file) s->api.LiteRtDestroyModel(s->file);
        free(s->users);
    }
    end_turn(s, GPU | NPU, true);
    ek_litert_leave_environment(s);
}

const ek_backend ek_tflite = {sizeof(session), open_model, set_input, run, get_output, profile, close_model};
