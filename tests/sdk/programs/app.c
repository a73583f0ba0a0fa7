/* An app on the C SDK. */
#include <stdio.h>
#include <string.h>

#include "all_sdk/models.h"

static void show(const char *name, const float *values, size_t count) {
    printf("%s=", name);
    for (size_t i = 0; i < count; i++) printf("%.9g ", values[i]);
    puts("");
}

static void photo(void) {
    uint8_t padded[11][20 * 4];
    for (int i = 0; i < 11 * 19 * 4; i++) padded[i / (19 * 4)][i % (19 * 4)] = (uint8_t)(i * 37);
    float input[PHOTO_CLASS_INPUT_COUNT], features[PHOTO_CONV0_0_COUNT], scores[PHOTO_CLASS_OUTPUT_COUNT];
    photo_model *model = photo_open(NULL, NULL);
    photo_prepare(&(ek_picture){padded[0], 19, 11, sizeof padded[0]}, input, NULL);
    photo_run(model, input, features, scores);
    show("features", features, PHOTO_CONV0_0_COUNT), show("scores", scores, PHOTO_CLASS_OUTPUT_COUNT);
    printf("labels=%s|%s|%s|%s\n", photo_labels[0], photo_labels[1], photo_labels[2], photo_labels[3]);
    photo_close(model);
}

static void echo(stream_model *model, const char *name, int64_t length) {
    float chunk[3 * 7], result[STREAM_ECHO_COUNT];
    int64_t shape[3];
    for (int i = 0; i < 3 * 7; i++) chunk[i] = (float)i;
    if (stream_run(model, chunk, (int64_t[]){1, length, 3}, result, shape)) show(name, result, (size_t)(3 * shape[1]));
    else printf("%s=%s\n", name, stream_error(model));
}

static void stream(void) {
    stream_model *model = stream_open(NULL, NULL);
    echo(model, "echo 0", 2), echo(model, "echo 1", 5), echo(model, "odd size", 7);
    echo(model, "echo 2", 5), echo(model, "echo 3", 2);
    stream_reset(model);
    echo(model, "after reset", 5);
    stream_close(model);
}

static void small(void) {
    static float image[SMALL_IMAGE_X_E_COUNT];
    small_model *model = small_open(NULL, NULL);
    if (!small_run(model, image, (int64_t[]){1, 2, INT64_C(1) << 40}, NULL, NULL)) printf("too wide=%s\n", small_error(model));
    small_close(model);
}

int main(void) { return photo(), stream(), small(), 0; }
