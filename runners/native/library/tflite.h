/* LiteRT's C interface, as in release 2.3, and what the files of this back end share. */
#ifndef EDGEKIT_TFLITE_H
#define EDGEKIT_TFLITE_H

#include "accelerated.h"

enum { CPU = 1, GPU = 2, NPU = 4 };
enum { COMPILER_FOLDER = 0, DISPATCH_FOLDER = 1, CACHE_FOLDER = 18, RUNTIME_FOLDER = 22, ACCELERATORS = 24 };
enum { ANY_INTEGER = 2, ANY_STRING = 8 };

typedef struct {
    int tag;
    struct { int type; union { int64_t integer; const char *text; }; } value;
} environment_option;
enum { MOST_AXES = 8 };
typedef struct { unsigned rank : 7, has_strides : 1; int32_t sizes[MOST_AXES], strides[MOST_AXES]; } tensor_layout;
typedef struct { int element; tensor_layout layout; } tensor_type;
typedef struct {
    const char *tag;
    int type;
    uint64_t start_us, elapsed_us;
    size_t memory[6];
    uint64_t node, subgraph;
    int source;
} profiled_event;

/* Functions have changed under the same names. The first here is new in 2.3, so older releases are refused. */
#define CALLS(X)                                                                                       \
    X(int, LiteRtCompiledModelIsNonCpuFullyAccelerated, (void *, bool *))                              \
    X(int, LiteRtCreateEnvironment, (int, const environment_option *, void **))                        \
    X(int, LiteRtAddEnvironmentOptions, (void *, int, const environment_option *, bool))               \
    X(int, LiteRtGetNumAccelerators, (void *, size_t *))                                               \
    X(int, LiteRtCreateModelFromBuffer, (void *, const void *, size_t, void **))                       \
    X(int, LiteRtCreateOptions, (void **))                                                             \
    X(int, LiteRtSetOptionsHardwareAccelerators, (void *, int))                                        \
    X(int, LiteRtCreateOpaqueOptions, (const char *, void *, void (*)(void *), void **))               \
    X(int, LiteRtAddOpaqueOptions, (void *, void *))                                                   \
    X(int, LiteRtCreateCompiledModel, (void *, void *, void *, void **))                               \
    X(int, LiteRtGetNumModelSignatures, (void *, size_t *))                                            \
    X(int, LiteRtGetModelSignature, (void *, size_t, void **))                                         \
    X(int, LiteRtGetSignatureKey, (void *, const char **))                                             \
    X(int, LiteRtGetSignatureSubgraph, (void *, void **))                                              \
    X(int, LiteRtGetNumSubgraphOps, (void *, size_t *))                                                \
    X(int, LiteRtGetSubgraphOp, (void *, size_t, void **))                                             \
    X(int, LiteRtGetOpCode, (void *, int *))                                                           \
    X(int, LiteRtGetCustomCode, (void *, const char **))                                               \
    X(int, LiteRtGetSignatureInputTensorByIndex, (void *, size_t, void **))                            \
    X(int, LiteRtGetSignatureOutputTensorByIndex, (void *, size_t, void **))                           \
    X(int, LiteRtGetTensorName, (void *, const char **))                                               \
    X(int, LiteRtGetRankedTensorType, (void *, tensor_type *))                                         \
    X(int, LiteRtGetCompiledModelInputBufferRequirements, (void *, size_t, size_t, void **))           \
    X(int, LiteRtGetCompiledModelOutputBufferRequirements, (void *, size_t, size_t, void **))          \
    X(int, LiteRtGetCompiledModelOutputTensorLayouts, (void *, size_t, size_t, tensor_layout *, bool)) \
    X(int, LiteRtCreateManagedTensorBufferFromRequirements, (void *, tensor_type *, void *, void **))  \
    X(int, LiteRtGetTensorBufferHostMemory, (void *, void **))                                         \
    X(int, LiteRtLockTensorBuffer, (void *, void **, int))                                             \
    X(int, LiteRtUnlockTensorBuffer, (void *))                                                         \
    X(int, LiteRtRunCompiledModel, (void *, size_t, size_t, void **, size_t, void **))                 \
    X(int, LiteRtRunCompiledModelWithOptions, (void *, size_t, size_t, void **, size_t, void **, void *)) \
    X(int, LiteRtCompiledModelGetProfiler, (void *, void **))                                          \
    X(int, LiteRtStartProfiler, (void *))                                                              \
    X(int, LiteRtResetProfiler, (void *))                                                              \
    X(int, LiteRtGetNumProfilerEvents, (void *, int *))                                                \
    X(int, LiteRtGetProfilerEvents, (void *, int, profiled_event *))                                   \
    X(void, LiteRtDestroyTensorBuffer, (void *))                                                       \
    X(void, LiteRtDestroyCompiledModel, (void *))                                                      \
    X(void, LiteRtDestroyOptions, (void *))                                                            \
    X(void, LiteRtDestroyModel, (void *))                                                              \
    X(void, LiteRtDestroyEnvironment, (void *))

typedef struct {
    const char *accelerator, *dispatch, *compiler; /* the last two are LiteRT's libraries for it */
    const char *group, *mode_key;                  /* of its options */
    int modes[EK_MODE_COUNT];
} npu_vendor;

typedef struct environment {
    void *handle;
    pthread_mutex_t busy; /* its models share a GPU's queue, or an NPU's connection */
    int users;
    uint64_t key;
    struct environment *next;
} environment;

typedef struct {
    void **buffers; /* in the signature's order */
    int *places;    /* where in that order each tensor of the config is */
    void **memory;  /* of each tensor of the config, on the CPU */
} side;

typedef struct {
    struct { CALLS(EK_FIELD) } api;
    int hardware;
    const npu_vendor *vendor; /* only on an NPU */
    environment *shared;
    void *file, *options, *compiled;
    int *users; /* of those three, which siblings share */
    bool options_each_run;
    size_t signature_index;
    side inputs, outputs;
} session;

bool ek_litert_failed(ek_model *model, const char *call, int status);

#define CALL(name, ...)                                            \
    do {                                                           \
        int status = s->api.LiteRt##name(__VA_ARGS__);             \
        if (status) return ek_litert_failed(model, #name, status); \
    } while (0)

/* tflite.c */
bool ek_litert_add_options(ek_model *model, const char *group, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool ek_litert_find_signature(ek_model *model, void *file, void **signature, size_t *index);

/* tflite_environment.c */
bool ek_litert_share_environment(ek_model *model);
void ek_litert_leave_environment(session *s);

/* tflite_npu.c */
const npu_vendor *ek_litert_vendor(const ek_model *model);
bool ek_litert_compile_for_npu(ek_model *model);

#endif
