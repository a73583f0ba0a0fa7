/* Core ML as a runtime of the C library. It has no C interface, so Swift supplies three calls. */
#ifndef EDGEKIT_COREML_H
#define EDGEKIT_COREML_H

#include "edgekit_session.h"

typedef struct {
    const char *name;
    bool integers; /* int32, or else float32 */
    int rank;
    const int64_t *shape;
    size_t count;
    void *values;
} ek_feature;

/* Each `error` has room for EK_ERROR_SIZE bytes. */
typedef struct {
    void *(*load)(const char *file, const char *function, const char *accelerator, char *error);
    bool (*predict)(void *model, const ek_feature *inputs, int input_count, const ek_feature *outputs, int output_count,
                    char *error);
    void (*unload)(void *model);
} ek_coreml_calls;

extern const ek_backend ek_coreml;

ek_session *ek_coreml_open(const ek_descriptor *descriptor, ek_coreml_calls calls, ek_options options, char *error);

#endif
