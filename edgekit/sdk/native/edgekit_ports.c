#include "edgekit_ports.h"

#include <math.h>
#include <string.h>

#define RUN 64                  /* elements that are converted at a time */
#define EXACT 9007199254740992. /* a double holds every integer below this */
#define MASK 1e30               /* values beyond this are masks, which say nothing of an output's scale */
#define FAINT 2e-6              /* what passes for zero */
#define MOST_DB 200.
#define NO_PART 255

#define INTEGERS(X)                                                                                       \
    X(EK_UINT8, uint8_t, 0, UINT8_MAX) X(EK_INT8, int8_t, INT8_MIN, INT8_MAX)                             \
    X(EK_UINT16, uint16_t, 0, UINT16_MAX) X(EK_INT16, int16_t, INT16_MIN, INT16_MAX)                      \
    X(EK_UINT32, uint32_t, 0, UINT32_MAX) X(EK_INT32, int32_t, INT32_MIN, INT32_MAX)                      \
    X(EK_UINT64, uint64_t, 0, EXACT) X(EK_INT64, int64_t, -EXACT, EXACT)
#define TYPES(X) INTEGERS(X) X(EK_BOOL, uint8_t, 0, 1) X(EK_FLOAT32, float, 0, 0) X(EK_FLOAT64, double, 0, 0)

static size_t width(ek_type type) {
#define WIDTH(name, c_type, least, most) if (type == name) return sizeof(c_type);
    TYPES(WIDTH)
    return 0;
}

static bool is_float(ek_type type) { return type == EK_FLOAT32 || type == EK_FLOAT64; }

size_t ek_view_bytes(const ek_view *view) { return view->count * width(view->type); }

bool ek_same_bytes(const ek_port *port) { return port->original.type == port->runtime.type && !port->perm && !port->scale; }

/* Through memcpy, since a file inside an APK is aligned to only four bytes. */
static void load(ek_type type, const char *from, size_t step, size_t count, double *values) {
#define LOAD(name, c_type, least, most)                       \
    for (size_t i = 0; type == name && i < count; i++) {      \
        c_type value;                                         \
        memcpy(&value, from + i * step, sizeof value);        \
        values[i] = (double)value;                            \
    }
    TYPES(LOAD)
}

/* Integers saturate. The result is whether anything more happened than the rounding of a float. */
static bool store(ek_type type, const double *values, size_t count, bool from_floats, void *to) {
    bool kept = true;
#define STORE(name, c_type, least, most)                                                      \
    for (size_t i = 0; type == name && i < count; i++) {                                      \
        double within = values[i] > most ? most : values[i] >= least ? values[i] : least;     \
        kept &= (double)(((c_type *)to)[i] = (c_type)within) == values[i];                    \
    }
    INTEGERS(STORE)
    for (size_t i = 0; type == EK_BOOL && i < count; i++) ((uint8_t *)to)[i] = values[i] != 0;
    for (size_t i = 0; type == EK_FLOAT32 && i < count; i++) {
        float value = ((float *)to)[i] = (float)values[i];
        kept &= from_floats ? !isinf(value) || isinf(values[i]) : value == values[i] && fabs(values[i]) < EXACT;
    }
    if (type == EK_FLOAT64) memcpy(to, values, count * sizeof *values);
    return kept;
}

static bool convert_row(const ek_port *port, bool inwards, const char *from, size_t step, size_t count, char *to) {
    ek_type source = inwards ? port->original.type : port->runtime.type, target = inwards ? port->runtime.type : port->original.type;
    size_t size = width(target);
    if (source == target && !port->scale) {
        for (size_t i = 0; i < count; i++) memcpy(to + i * size, from + i * step, size);
        return true;
    }
    bool kept = true;
    for (size_t at = 0; at < count; at += RUN) {
        double values[RUN];
        size_t run = count - at < RUN ? count - at : RUN;
        load(source, from + at * step, step, run, values);
        for (size_t i = 0; port->scale && i < run; i++) {
            float value = (float)values[i], zero = (float)port->zero_point;
            values[i] = inwards ? rintf(value / port->scale) + zero : (value - zero) * port->scale;
        }
        kept &= store(target, values, run, is_float(source), to + at * size);
    }
    return kept || port->scale;
}

/* Walks the target in order, a row of its last axis at a time. */
static bool convert(const ek_port *port, bool inwards, const char *from, char *to) {
    const ek_view *source = inwards ? &port->original : &port->runtime, *target = inwards ? &port->runtime : &port->original;
    if (!port->perm || !source->count) return convert_row(port, inwards, from, width(source->type), source->count, to);
    size_t steps[EK_MAX_RANK], step = width(source->type);
    int last = source->rank - 1;
    for (int axis = last; axis >= 0; step *= (size_t)source->shape[axis--]) steps[axis] = step;
    size_t length = (size_t)source->shape[port->perm[last]];
    bool kept = true;
    for (size_t row = 0; row < source->count / length; row++, to += length * width(target->type)) {
        size_t offset = 0, rest = row;
        for (int axis = last - 1; axis >= 0; axis--) {
            size_t size = (size_t)source->shape[port->perm[axis]];
            offset += rest % size * steps[port->perm[axis]];
            rest /= size;
        }
        kept &= convert_row(port, inwards, from + offset, steps[port->perm[last]], length, to);
    }
    return kept;
}

bool ek_in_range(const ek_port *port, const void *original) {
#define IN_RANGE(name, c_type, least, most)                                             \
    for (size_t i = 0; port->original.type == name && i < port->original.count; i++) {  \
        const c_type *bounds = port->valid_range->bounds;                               \
        c_type value;                                                                   \
        memcpy(&value, (const char *)original + i * sizeof value, sizeof value);        \
        if (value < bounds[0] || value > bounds[1]) return false;                       \
    }
    if (port->valid_range) { TYPES(IN_RANGE) }
    return true;
}

bool ek_to_runtime(const ek_port *port, const void *original, void *runtime) { return convert(port, true, original, runtime); }
void ek_from_runtime(const ek_port *port, const void *runtime, void *original) { convert(port, false, runtime, original); }

double ek_value_at(const ek_view *view, const void *data, size_t index) {
    double value = 0;
    load(view->type, (const char *)data + index * width(view->type), 0, 1, &value);
    return value;
}

void ek_unpack_golden(const ek_port *port, const void *golden_file, void *original) {
    const uint8_t *values = (const uint8_t *)golden_file + port->golden_at;
    size_t size = width(port->original.type), period = port->stored_count ? port->stored_count : port->original.count;
    const uint8_t *codes = values + (size_t)port->palette_size * size;
    for (size_t i = 0; i < port->original.count; i++)
        memcpy((char *)original + i * size, values + (port->palette_size ? codes[i % period] : i % period) * size, size);
}

static size_t count_compared(const ek_port *port) { return port->stored_count ? port->stored_count : port->original.count; }

/* Where in the output the golden file's value of this number belongs. */
static size_t position(const ek_port *port, const uint8_t *expected, size_t number) {
    uint32_t pick;
    if (!port->stored_count) return number;
    memcpy(&pick, expected + port->stored_count * (width(port->original.type) + (size_t)port->groupings) + number * sizeof pick, sizeof pick);
    return pick < port->original.count ? pick : 0; /* a damaged file must fail, not crash */
}

/* Of the elements that `parts` gives this number, or of all if it is NULL. */
static double sqnr_db(const ek_port *port, const void *expected, const void *got, const uint8_t *parts, int part) {
    double signal = 0, noise = 0, peak = 0;
    for (size_t i = 0; i < count_compared(port); i++) {
        if (parts && parts[i] != part) continue;
        double want = ek_value_at(&port->original, expected, i), have = ek_value_at(&port->original, got, position(port, expected, i));
        if (fabs(want) < MASK) {
            if (!isfinite(have)) return -MOST_DB;
            signal += want * want, noise += (have - want) * (have - want), peak = fmax(peak, fabs(have));
        } else if (isnan(want) ? !isnan(have) : isinf(want) ? have != want : !(fabs(have / want - 1) <= 1e-3)) {
            return -MOST_DB;
        }
    }
    if (noise == 0 || (signal == 0 && peak <= FAINT)) return MOST_DB;
    return fmax(fmin(round(100 * log10(signal / noise)) / 10, MOST_DB), -MOST_DB);
}

bool ek_check_output(const ek_port *port, const void *golden_file, const void *original, ek_golden *worst) {
    const ek_view *view = &port->original;
    if (port->golden_at < 0 || port->detections || !view->count) return true;
    const uint8_t *expected = (const uint8_t *)golden_file + port->golden_at;
    size_t count = count_compared(port), size = width(view->type);
    if (!is_float(view->type)) {
        size_t equal = 0;
        for (size_t i = 0; i < count; i++)
            equal += !memcmp(expected + i * size, (const char *)original + position(port, expected, i) * size, size);
        double share = (double)equal / (double)count;
        worst->agreement = fmin(worst->agreement, share);
        return share >= port->tolerance;
    }
    double least = port->groupings ? MOST_DB : sqnr_db(port, expected, original, NULL, 0);
    for (int grouping = 0; grouping < port->groupings; grouping++) {
        const uint8_t *parts = expected + (size + (size_t)grouping) * count;
        int last = 0;
        for (size_t i = 0; i < count; i++)
            if (parts[i] != NO_PART && parts[i] > last) last = parts[i];
        for (int part = 0; part <= last; part++) least = fmin(least, sqnr_db(port, expected, original, parts, part));
    }
    worst->sqnr_db = fmin(worst->sqnr_db, least);
    return least >= port->tolerance;
}
