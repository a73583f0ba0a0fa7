/* A detector's rows are compared as a set: their order says nothing, and a near tie may swap it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "edgekit_ports.h"

typedef struct {
    const ek_detections *layout;
    const ek_port *outputs;
    const char *golden;
    void *const *given;
} comparison;

static int count_of(const comparison *c, const void *values) {
    double count = ek_value_at(&c->outputs[c->layout->count_output].original, values, 0);
    return count > c->layout->most ? c->layout->most : count > 0 ? (int)count : 0;
}

/* In tolerances, of the column that strays most. */
static double distance(const comparison *c, int expected_row, int given_row) {
    const char *tolerances = c->golden + c->layout->tolerances_at;
    double most = 0, tolerance;
    for (const ek_rows *rows = c->layout->tables; rows < c->layout->tables + c->layout->table_count; rows++) {
        const ek_port *port = &c->outputs[rows->output];
        for (size_t column = 0; column < rows->columns; column++, tolerances += sizeof tolerance) {
            size_t at = column / rows->inner * (size_t)c->layout->most * rows->inner + column % rows->inner;
            double want = ek_value_at(&port->original, c->golden + port->golden_at, at + (size_t)expected_row * rows->inner);
            double have = ek_value_at(&port->original, c->given[rows->output], at + (size_t)given_row * rows->inner);
            memcpy(&tolerance, tolerances, sizeof tolerance);
            if (isnan(have - want)) return INFINITY;
            most = fmax(most, fabs(have - want) / tolerance);
        }
    }
    return most;
}

double ek_shared_detections(const ek_detections *layout, const ek_port *outputs, const void *golden_file, void *const *original) {
    comparison c = {layout, outputs, golden_file, original};
    int expected = count_of(&c, c.golden + outputs[layout->count_output].golden_at);
    int given = count_of(&c, original[layout->count_output]), found = 0;
    bool *taken = calloc((size_t)given + 1, sizeof *taken);
    for (int row = 0; taken && row < expected; row++) {
        int nearest = -1;
        double least = INFINITY;
        for (int other = 0; other < given; other++) {
            double far = taken[other] ? INFINITY : distance(&c, row, other);
            if (far < least) nearest = other, least = far;
        }
        if (least <= 1) taken[nearest] = true, found++;
    }
    free(taken);
    return expected || given ? (double)found / (expected > given ? expected : given) : 1;
}
