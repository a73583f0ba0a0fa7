/* A picture as a model's input, made as the samples that calibrated and checked the model were. */
#ifndef EDGEKIT_IMAGE_H
#define EDGEKIT_IMAGE_H

#include "edgekit_runner.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Upright, four bytes a pixel, and not premultiplied. */
typedef struct {
    const uint8_t *rgba;
    int width, height;
    size_t row_bytes; /* 0 for rows with no padding */
} ek_picture;

/* The point (x, y) of the model's input lies at (left + x * scale_x, top + y * scale_y) in the picture. */
typedef struct { double left, top, scale_x, scale_y; } ek_region;

typedef enum { EK_STRETCH, EK_CROP, EK_LETTERBOX } ek_resize;
typedef enum { EK_RGB, EK_BGR, EK_GREY } ek_channels;

/* `preprocessing` in the manifest, at one size of the model. */
typedef struct {
    int width, height, batch;
    ek_type type;
    ek_resize resize;
    double crop_share;
    int fill;
    ek_channels channels;
    bool channels_first;
    float divisor, mean[3], std[3];
} ek_preprocessing;

/* Which of `count` sizes is nearest to a picture's own. */
int ek_nearest_size(const ek_preprocessing *sizes, int count, int width, int height);

/* False for an empty picture, or if memory runs out. `region` may be NULL. */
bool ek_prepare_image(const ek_preprocessing *steps, const ek_picture *picture, void *input, ek_region *region);

#ifdef __cplusplus
}
#endif
#endif
