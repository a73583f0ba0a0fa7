/* The runner's side of llvm_types.cpp. */
#include "mnn_cxx.h"

static bool called(const void *self, const void *first, const void *const *second) {
    (void)self, (void)first;
    return printf("called with %s\n", cxx_text(CXX_LLVM, *second)) > 0;
}

void make_strings(cxx_vector *into) {
    static const char *const texts[] = {"x", "nnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnnn"};
    *into = cxx_strings(CXX_LLVM, texts, 2);
}

void make_function(cxx_function *into) {
    static cxx_callable callable;
    *into = cxx_function_of(CXX_LLVM, called, &callable);
}

void release(cxx_shared *shared) { cxx_release(CXX_LLVM, shared); }
