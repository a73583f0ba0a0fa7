/* The filter is a triangle that widens as the picture shrinks, in the fixed point that Pillow computes in. */
#include "edgekit_image.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define BITS 22
#define HALF (1 << (BITS - 1))

/* Along one axis: the span of the picture that is read, and the cells of the input that it fills. */
typedef struct { float from, to; int start, count; } extent;

/* For each cell: its first pixel, how many it reads, and then their weights. */
typedef struct { int32_t *cells; size_t stride; } filter;

static extent extent_of(const ek_preprocessing *steps, int side, int wanted, double least_scale, double most_scale) {
    if (steps->resize == EK_CROP) {
        double margin = fmax(side - wanted / most_scale * steps->crop_share, 0) / 2;
        return (extent){(float)margin, (float)(side - margin), 0, wanted};
    }
    int count = steps->resize == EK_LETTERBOX ? (int)fmax(rint(side * least_scale), 1) : wanted;
    return (extent){0, (float)side, (wanted - count) / 2, count};
}

static double triangle(int pixel, double centre, double reach) {
    return fmax(1 - fabs((pixel - centre + 0.5) * (1 / reach)), 0);
}

static filter filter_of(extent along, int side) {
    double scale = (double)(along.to - along.from) / along.count, reach = fmax(scale, 1);
    size_t stride = 2 * (size_t)ceil(reach) + 3;
    int32_t *cells = malloc((size_t)along.count * stride * sizeof *cells);
    for (int i = 0; cells && i < along.count; i++) {
        int32_t *cell = cells + (size_t)i * stride;
        double centre = along.from + (i + 0.5) * scale, total = 0;
        cell[0] = (int32_t)fmax(centre - reach + 0.5, 0);
        cell[1] = (int32_t)fmin(centre + reach + 0.5, side) - cell[0];
        for (int k = 0; k < cell[1]; k++) total += triangle(cell[0] + k, centre, reach);
        for (int k = 0; k < cell[1]; k++)
            cell[2 + k] = (int32_t)(0.5 + triangle(cell[0] + k, centre, reach) / total * (1 << BITS));
    }
    return (filter){cells, stride};
}

static uint8_t apply_filter(const int32_t *cell, const uint8_t *values, size_t step) {
    int32_t sum = HALF;
    values += (size_t)cell[0] * step;
    for (int k = 0; k < cell[1]; k++) sum += values[(size_t)k * step] * cell[2 + k];
    return sum >> BITS > 255 ? 255 : (uint8_t)(sum >> BITS);
}

/* White shows through where it is transparent. */
static void flatten(const uint8_t *rgba, int width, ek_channels channels, uint8_t *to) {
    for (int x = 0; x < width; x++, rgba += 4) {
        uint32_t rgb[3], alpha = rgba[3];
        for (int c = 0; c < 3; c++) rgb[c] = alpha == 255 ? rgba[c] : (rgba[c] * alpha + 255 * (255 - alpha) + 127) / 255;
        if (channels == EK_GREY) *to++ = (uint8_t)((19595 * rgb[0] + 38470 * rgb[1] + 7471 * rgb[2] + 32768) >> 16);
        for (int c = 0; channels != EK_GREY && c < 3; c++) *to++ = (uint8_t)rgb[channels == EK_BGR ? 2 - c : c];
    }
}

static void put(const ek_preprocessing *steps, void *input, size_t at, int channel, int pixel) {
    float value = ((float)pixel / steps->divisor - steps->mean[channel]) / steps->std[channel];
    if (steps->type == EK_UINT8) ((uint8_t *)input)[at] = (uint8_t)pixel;
    else if (steps->type == EK_FLOAT32) ((float *)input)[at] = value;
    else ((double *)input)[at] = value;
}

/* `narrow` is the picture, already resized across. */
static void fill_input(const ek_preprocessing *steps, extent x, extent y, filter down, const uint8_t *narrow, void *input) {
    size_t depth = steps->channels == EK_GREY ? 1 : 3, area = (size_t)steps->width * (size_t)steps->height, at = 0;
    for (int row = -y.start; row < steps->height - y.start; row++)
        for (int column = -x.start; column < steps->width - x.start; column++, at++)
            for (size_t c = 0; c < depth; c++) {
                int pixel = steps->fill;
                if (row >= 0 && row < y.count && column >= 0 && column < x.count)
                    pixel = apply_filter(down.cells + (size_t)row * down.stride, narrow + (size_t)column * depth + c,
                                     (size_t)x.count * depth);
                put(steps, input, steps->channels_first ? c * area + at : at * depth + c, (int)c, pixel);
            }
    size_t bytes = area * depth * (steps->type == EK_UINT8 ? 1 : steps->type == EK_FLOAT32 ? 4 : 8);
    for (int copy = 1; copy < steps->batch; copy++) memcpy((char *)input + (size_t)copy * bytes, input, bytes);
}

bool ek_prepare_image(const ek_preprocessing *steps, const ek_picture *picture, void *input, ek_region *region) {
    int width = picture->width, height = picture->height;
    size_t row_bytes = picture->row_bytes ? picture->row_bytes : 4 * (size_t)width;
    if (!picture->rgba || width < 1 || height < 1 || row_bytes < 4 * (size_t)width) return false;
    double across_scale = (double)steps->width / width, down_scale = (double)steps->height / height;
    double least = fmin(across_scale, down_scale), most = fmax(across_scale, down_scale);
    extent x = extent_of(steps, width, steps->width, least, most), y = extent_of(steps, height, steps->height, least, most);
    filter across = filter_of(x, width), down = filter_of(y, height);
    size_t depth = steps->channels == EK_GREY ? 1 : 3;
    uint8_t *flat = malloc((size_t)width * depth), *narrow = calloc((size_t)height, (size_t)x.count * depth);
    bool has_room = across.cells && down.cells && flat && narrow;
    if (has_room) {
        const int32_t *last = down.cells + (size_t)(y.count - 1) * down.stride;
        for (size_t row = (size_t)down.cells[0]; row < (size_t)(last[0] + last[1]); row++) {
            uint8_t *to = narrow + row * (size_t)x.count * depth;
            flatten(picture->rgba + row * row_bytes, width, steps->channels, flat);
            for (size_t column = 0; column < (size_t)x.count; column++)
                for (size_t c = 0; c < depth; c++) *to++ = apply_filter(across.cells + column * across.stride, flat + c, depth);
        }
        fill_input(steps, x, y, down, narrow, input);
    }
    double scale_x = (double)(x.to - x.from) / x.count, scale_y = (double)(y.to - y.from) / y.count;
    if (region) *region = (ek_region){x.from - x.start * scale_x, y.from - y.start * scale_y, scale_x, scale_y};
    free(across.cells), free(down.cells), free(flat), free(narrow);
    return has_room;
}

int ek_nearest_size(const ek_preprocessing *sizes, int count, int width, int height) {
    int nearest = 0;
    double least = INFINITY;
    for (int i = 0; i < count; i++) {
        /* A wrong shape distorts the picture or wastes the input, so it counts before a wrong scale. */
        double x = log((double)sizes[i].width / width), y = log((double)sizes[i].height / height);
        double distance = 2 * fabs(x - y) + fabs(x + y) / 2;
        if (distance < least) nearest = i, least = distance;
    }
    return nearest;
}
