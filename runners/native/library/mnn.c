/* MNN's Module interface, which alone runs the subgraphs that recurrent layers become. */
#include "backend.h"
#include "mnn_cxx.h"

enum { FORWARD_CPU = 0, FORWARD_OPENCL = 3, GPU_BUFFERS = 64, GPU_QUICK_TUNING = 16 };
enum { PRECISION_HIGH = 1, PRECISION_LOW = 2, DEBUG_MODE = 0, BACKENDS_INFO = 2 };
enum { NHWC = 0, NC4HW4 = 1, NCHW = 2, ON_FORWARD_SLOT = 2 };
enum { CODE_INT, CODE_UINT, CODE_FLOAT };

typedef struct { int memory, power, precision; void *context; } backend_config;
typedef struct {
    cxx_vector saved;
    int type, threads_or_mode;
    struct { cxx_vector inputs, outputs; int mode; } path;
    int backup_type;
    backend_config *backend;
} schedule_config;
typedef struct { bool dynamic, shape_mutable, rearrange; void *backend, *base; } module_config;
typedef struct { int code; uint8_t bits; uint16_t lanes; } element_type;
typedef struct { int layout; cxx_vector sizes; element_type type; size_t count; } variable_info;

/* X(result, name, parameters, mangled name) for those that hold no standard type. */
#define EXPRESS "_ZN3MNN7Express"
#define MANAGER EXPRESS "8Executor14RuntimeManager"
#define CALLS(X)                                                                                                \
    X(const char *, version, (void), "_ZN3MNN10getVersionEv")                                                   \
    X(void *, new_manager, (const schedule_config *), MANAGER "20createRuntimeManagerERKNS_14ScheduleConfigE")  \
    X(void, set_mode, (void *, int), MANAGER "7setModeENS_11Interpreter11SessionModeE")                         \
    X(bool, manager_info, (void *, int, void *), MANAGER "7getInfoENS_11Interpreter15SessionInfoCodeEPv")       \
    X(void, destroy_manager, (void *), MANAGER "7destroyEPS2_")                                                 \
    X(void, destroy_module, (void *), EXPRESS "6Module7destroyEPS1_")                                           \
    X(const cxx_vector *, declared_inputs, (void *), "_ZNK3MNN7Express6Module7getInfoEv")                       \
    X(cxx_returned_shared, convert, (cxx_shared *, int), EXPRESS "8_ConvertENS0_4VARPENS0_15DimensionformatE")  \
    X(const variable_info *, info, (void *), EXPRESS "8Variable7getInfoEv")                                     \
    X(void *, writable, (void *, bool), EXPRESS "8Variable13writeInternalEb")                                   \
    X(void *, readable, (void *, bool), EXPRESS "8Variable12readInternalEb")                                    \
    X(cxx_returned_shared, executor, (void), EXPRESS "8Executor17getGlobalExecutorEv")
#define FIELD(result, name, parameters, mangled) result(*name) parameters;
#define NAME(result, name, parameters, mangled) mangled,

typedef struct {
    void *(*load)(const cxx_vector *, const cxx_vector *, const void *, size_t, cxx_shared *, const module_config *);
    cxx_returned_shared (*input)(cxx_vector *, int, element_type);
    void (*set_callbacks)(void *, cxx_function *, cxx_function *);
    const void *(*operator_name)(const void *), *(*operator_type)(const void *);
} library_calls;

#define LOAD(vectors, shared) EXPRESS "6Module4loadERK" vectors "PKhm" shared "INS0_8Executor14RuntimeManagerEE"
#define INPUT(vector) EXPRESS "6_InputE" vector "NS0_15DimensionformatE13halide_type_t"
#define OPERATOR(tag) "_ZNK3MNN12OperatorInfo4name" tag "Ev", "_ZNK3MNN12OperatorInfo4type" tag "Ev"
#define GNU(vectors, tag)                                                                                           \
    {LOAD(vectors, "St10shared_ptr") "PKNS1_6ConfigE", INPUT("St6vectorIiSaIiEE"),                                  \
     EXPRESS "8Executor11setCallBackEOSt8functionIFbRKSt6vectorIPNS_6TensorESaIS5_EEPKNS_12OperatorInfoEEESF_",     \
     OPERATOR(tag)}
#define LLVM(space)                                                                                                 \
    {LOAD("NSt" space "6vectorINS2_12basic_stringIcNS2_11char_traitsIcEENS2_9allocatorIcEEEENS7_IS9_EEEESD_",       \
          "NS2_10shared_ptr") "EPKNS1_6ConfigE",                                                                    \
     INPUT("NSt" space "6vectorIiNS1_9allocatorIiEEEE"),                                                            \
     EXPRESS "8Executor11setCallBackEONSt" space                                                                    \
             "8functionIFbRKNS2_6vectorIPNS_6TensorENS2_9allocatorIS6_EEEEPKNS_12OperatorInfoEEEESH_",              \
     OPERATOR("")}

static const struct { cxx_library library; const char *names[6]; } builds[] = {
    {CXX_LLVM, LLVM("6__ndk1")},
    {CXX_LLVM, LLVM("3__1")},
    {CXX_GNU, GNU("St6vectorINSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEESaIS8_EESC_", "B5cxx11")},
    {CXX_OLD_GNU, GNU("St6vectorISsSaISsEES6_", "")},
};

typedef struct {
    struct { CALLS(FIELD) } api;
    library_calls by_library;
    cxx_library library;
    void *manager, *module;
    cxx_shared *inputs, *packed; /* the second holds a conversion of each input that the model takes packed */
    cxx_vector outputs;
} session;

static bool bind_api(ek_model *model) {
    static const char *const names[] = {CALLS(NAME) NULL};
    session *s = model->session;
    if (!ek_on(model, "cpu") && !ek_on(model, "gpu")) return ek_lacks_accelerator(model);
    if (!ek_bind(model, names, &s->api)) return false;
    for (size_t i = 0; i < sizeof builds / sizeof *builds; i++) {
        s->library = builds[i].library;
        if (ek_bind(model, builds[i].names, &s->by_library)) return true;
    }
    return ek_fail(model, "MNN was built with a C++ library that is not known");
}

static cxx_vector names_of(session *s, const ek_tensor *tensors, int count) {
    const char *names[count + 1];
    for (int i = 0; i < count; i++) names[i] = tensors[i].name;
    return cxx_strings(s->library, names, (size_t)count);
}

static bool load(ek_model *model) {
    session *s = model->session;
    const ek_config *config = &model->config;
    bool on_cpu = ek_on(model, "cpu");
    ek_bytes file = {0};
    if (!ek_find_entry(model, &file)) return false;
    backend_config backend = {.precision = config->half ? PRECISION_LOW : PRECISION_HIGH};
    schedule_config schedule = {
        .type = on_cpu ? FORWARD_CPU : FORWARD_OPENCL,
        .threads_or_mode = on_cpu ? config->threads : GPU_BUFFERS | GPU_QUICK_TUNING,
        .backend = &backend,
    };
    if (!(s->manager = s->api.new_manager(&schedule))) return ek_fail(model, "MNN has no such back end");
    int used[4] = {FORWARD_CPU};
    s->api.manager_info(s->manager, BACKENDS_INFO, used);
    if (!on_cpu && used[0] == FORWARD_CPU) model->accelerated_share = 0;
    if (config->profile_folder) s->api.set_mode(s->manager, DEBUG_MODE);

    cxx_vector inputs = names_of(s, config->inputs, config->input_count);
    cxx_vector outputs = names_of(s, config->outputs, config->output_count);
    cxx_shared borrowed = {s->manager, NULL};
    module_config options = {.shape_mutable = on_cpu}; /* on the CPU, that spares it a copy of the inputs */
    if (inputs.begin && outputs.begin)
        s->module = s->by_library.load(&inputs, &outputs, file.data, file.size, &borrowed, &options);
    free(inputs.begin);
    free(outputs.begin);
    return s->module || ek_fail(model, "MNN could not load the model");
}

static bool open_model(ek_model *model) {
    session *s = model->session;
    if (!bind_api(model)) return false;
    snprintf(model->version, sizeof model->version, "%s", s->api.version());
    if (!load(model)) return false;
    s->inputs = calloc((size_t)model->config.input_count + 1, sizeof *s->inputs);
    s->packed = calloc((size_t)model->config.input_count + 1, sizeof *s->packed);
    if (!s->inputs || !s->packed) return ek_fail(model, "out of memory");
    const variable_info *declared = s->api.declared_inputs(s->module)->begin; /* it takes any layout for the declared one */
    for (int i = 0; i < model->config.input_count; i++) {
        const ek_tensor *input = &model->config.inputs[i];
        int *sizes = calloc(EK_MAX_RANK, sizeof *sizes);
        if (!sizes) return ek_fail(model, "out of memory");
        for (int axis = 0; axis < input->rank; axis++) sizes[axis] = (int)input->shape[axis];
        cxx_vector shape = cxx_vector_of(sizes, (size_t)input->rank * sizeof *sizes);
        element_type type = {input->type == EK_FLOAT32 ? CODE_FLOAT : CODE_INT, 32, 1};
        if (input->type == EK_UINT8) type = (element_type){CODE_UINT, 8, 1};
        s->inputs[i] = s->by_library.input(&shape, declared[i].layout == NHWC ? NHWC : NCHW, type).value;
        free(shape.begin); /* null if MNN took it */
        if (declared[i].layout == NC4HW4) s->packed[i] = s->api.convert(&s->inputs[i], NC4HW4).value;
    }
    return true;
}

static bool set_input(ek_model *model, int index, const void *data) {
    session *s = model->session;
    void *memory = s->api.writable(s->inputs[index].object, true);
    if (!memory) return ek_fail(model, "MNN has no room for an input");
    memcpy(memory, data, ek_byte_size(&model->config.inputs[index]));
    return true;
}

static void drop_outputs(session *s) {
    for (cxx_shared *output = s->outputs.begin; output != s->outputs.end; output++) cxx_release(s->library, output);
    free(s->outputs.begin);
    s->outputs = (cxx_vector){0};
}

static bool run(ek_model *model) {
    typedef cxx_vector (*forward)(void *, const cxx_vector *);
    session *s = model->session;
    drop_outputs(s);
    cxx_shared given[model->config.input_count + 1];
    for (int i = 0; i < model->config.input_count; i++) given[i] = s->packed[i].object ? s->packed[i] : s->inputs[i];
    cxx_vector inputs = cxx_vector_of(given, (size_t)model->config.input_count * sizeof *given);
    s->outputs = (*(forward **)s->module)[ON_FORWARD_SLOT](s->module, &inputs);
    return (cxx_shared *)s->outputs.end - (cxx_shared *)s->outputs.begin == model->config.output_count ||
           ek_fail(model, "MNN computed no outputs");
}

static bool get_output(ek_model *model, int index, void *data) {
    session *s = model->session;
    const ek_tensor *expected = &model->config.outputs[index];
    if (s->outputs.begin == s->outputs.end) return ek_fail(model, "the model has not run");
    cxx_shared *output = (cxx_shared *)s->outputs.begin + index;
    const variable_info *info = s->api.info(output->object);
    if (info && info->layout == NC4HW4) {
        cxx_shared plain = s->api.convert(output, NCHW).value;
        cxx_release(s->library, output);
        *output = plain;
        info = s->api.info(output->object);
    }
    if (!info || info->count * (info->type.bits / 8) != ek_byte_size(expected))
        return ek_fail(model, "%s has another size", expected->name);
    const void *memory = s->api.readable(output->object, false);
    if (!memory && info->count) return ek_fail(model, "MNN could not compute %s", expected->name);
    if (memory) memcpy(data, memory, ek_byte_size(expected));
    return true;
}

/* MNN's callbacks are global too. */
static struct { session *s; ek_operator_time *report; void *context; int64_t start; } timing;

static bool before(const void *self, const void *tensors, const void *const *operator) {
    (void)self, (void)tensors, (void)operator;
    timing.start = ek_now_ns();
    return true;
}

static bool after(const void *self, const void *tensors, const void *const *operator) {
    (void)self, (void)tensors;
    double seconds = (ek_now_ns() - timing.start) * 1e-9;
    session *s = timing.s;
    if (s)
        timing.report(timing.context, cxx_text(s->library, s->by_library.operator_name(*operator)),
                      cxx_text(s->library, s->by_library.operator_type(*operator)), seconds);
    return true;
}

static bool profile(ek_model *model, int runs, ek_operator_time *report, void *context) {
    static cxx_callable callables[2];
    session *s = model->session;
    cxx_function first = cxx_function_of(s->library, before, &callables[0]);
    cxx_function second = cxx_function_of(s->library, after, &callables[1]);
    cxx_shared executor = s->api.executor().value;
    s->by_library.set_callbacks(executor.object, &first, &second);
    cxx_release(s->library, &executor);
    timing.s = s, timing.report = report, timing.context = context;
    bool ran = true;
    while (ran && runs--) ran = run(model);
    timing.s = NULL;
    return ran;
}

static void close_model(ek_model *model) {
    session *s = model->session;
    drop_outputs(s);
    if (s->module) s->api.destroy_module(s->module);
    for (int i = 0; s->inputs && s->packed && i < model->config.input_count; i++) {
        cxx_release(s->library, &s->packed[i]);
        cxx_release(s->library, &s->inputs[i]);
    }
    free(s->packed);
    free(s->inputs);
    if (s->manager) s->api.destroy_manager(s->manager);
}

const ek_backend ek_mnn = {sizeof(session), open_model, set_input, run, get_output, profile, close_model};
