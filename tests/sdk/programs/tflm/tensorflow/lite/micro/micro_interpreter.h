// TensorFlow Lite Micro's wheel has no headers, so these classes pass each call on to it, through the test.
#pragma once
#include <cstddef>
#include <cstdint>

#include "micro_mutable_op_resolver.h"

enum TfLiteStatus { kTfLiteOk, kTfLiteError };
struct TfLiteTensor { union { void *data; } data; };

extern "C" {
bool (*wheel_allocate)(const void *model, size_t arena_bytes);
void *(*wheel_tensor)(const void *model, bool input, size_t index);
void (*wheel_invoke)(const void *model);
}

namespace tflite {
struct Model;
inline const Model *GetModel(const void *content) { return static_cast<const Model *>(content); }

class MicroInterpreter {
  public:
    MicroInterpreter(const Model *model, const MicroOpResolver &resolver, uint8_t *arena, size_t size)
        : model_(model), size_(size),
          usable_(!resolver.overflowed && (reinterpret_cast<uintptr_t>(model) | reinterpret_cast<uintptr_t>(arena)) % 16 == 0) {}
    TfLiteStatus AllocateTensors() { return usable_ && wheel_allocate(model_, size_) ? kTfLiteOk : kTfLiteError; }
    TfLiteStatus Invoke() { return wheel_invoke(model_), kTfLiteOk; }
    TfLiteTensor *input(size_t index) { return &(tensor_ = {{wheel_tensor(model_, true, index)}}); }
    TfLiteTensor *output(size_t index) { return &(tensor_ = {{wheel_tensor(model_, false, index)}}); }
    size_t arena_used_bytes() const { return size_; }

  private:
    const Model *model_;
    size_t size_;
    bool usable_;
    TfLiteTensor tensor_;
};
}  // namespace tflite
