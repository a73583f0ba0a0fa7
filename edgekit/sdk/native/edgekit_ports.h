/* A model's inputs and outputs as the app has them: their conversion to and from the runtime's, and the golden check. */
#ifndef EDGEKIT_PORTS_H
#define EDGEKIT_PORTS_H

#include "edgekit_runner.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const char *name;
    ek_type type;
    int rank;
    const int64_t *shape;
    size_t count; /* of elements */
} ek_view;

/* The values of an input for which the model is right. */
typedef struct {
    const void *bounds;  /* the minimum and the maximum, in the input's own type */
    const char *message; /* the error for a value outside them */
} ek_range;

typedef struct {
    ek_view original, runtime; /* the tensor as in the original model, and as in the runtime */
    const int *perm;           /* the transpose on the way in, or on the way out; NULL for none */
    float scale;               /* original = scale * (runtime - zero_point); 0 for none */
    int zero_point;
    int64_t golden_at; /* the offset of its values in the golden file; negative if they are not there */
    int groupings;     /* how many partitions of an output follow its values, each with a part's number for each element */
    double tolerance;  /* what an output must reach: dB of SQNR in each part, or the share of equal integers */
    bool detections;   /* it is compared together with a detector's other outputs instead */
    /* If not 0, the golden file holds only this many values. An input repeats them. For an output they are those at
       the 32-bit positions that follow its groupings. */
    size_t stored_count;
    int palette_size;            /* if not 0, an input is this many distinct values, and then a byte for each element */
    const ek_range *valid_range; /* or NULL */
} ek_port;

size_t ek_view_bytes(const ek_view *view);
double ek_value_at(const ek_view *view, const void *values, size_t index);
bool ek_same_bytes(const ek_port *port); /* whether there is nothing to convert */

bool ek_in_range(const ek_port *port, const void *original);

/* False if a value does not fit the runtime's type. */
bool ek_to_runtime(const ek_port *port, const void *original, void *runtime);
void ek_from_runtime(const ek_port *port, const void *runtime, void *original);

/* Writes out the golden input of a port that has `stored_count` or `palette_size`. */
void ek_unpack_golden(const ek_port *port, const void *golden_file, void *original);

/* The worst results on the golden sample. A figure is infinite where no output has one. */
typedef struct { double sqnr_db, agreement; } ek_golden;

/* Whether an output is within its tolerance. It lowers `worst` to what was found. */
bool ek_check_output(const ek_port *port, const void *golden_file, const void *original, ek_golden *worst);

/* An output with a row for each detection: `inner` elements follow that axis, and `columns` of a row are compared. */
typedef struct { int output; size_t inner, columns; } ek_rows;

typedef struct {
    const ek_rows *tables;
    int table_count, count_output, most;
    int64_t tolerances_at; /* in the golden file: a double for each column */
    double tolerance;
} ek_detections;

/* The share of the detections that the golden sample and these outputs have in common. */
double ek_shared_detections(const ek_detections *layout, const ek_port *outputs, const void *golden_file, void *const *original);

#ifdef __cplusplus
}
#endif
#endif
