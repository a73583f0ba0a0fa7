// The test writes a line of methods.h for each kernel that the SDK may name.
#pragma once

namespace tflite {
struct MicroOpResolver {
    unsigned room;
    bool overflowed = false;
};

template <unsigned count> struct MicroMutableOpResolver : MicroOpResolver {
    MicroMutableOpResolver() { room = count; }
#define METHOD(name) void name() { overflowed |= room-- == 0; }
#include "methods.h"
};
}  // namespace tflite
