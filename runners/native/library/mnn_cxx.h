/* MNN has only a C++ interface. These are the few standard types in it, as each C++ library lays them out. */
#ifndef EDGEKIT_MNN_CXX_H
#define EDGEKIT_MNN_CXX_H

#include "system.h"

#include <stdbool.h>

typedef enum { CXX_OLD_GNU, CXX_GNU, CXX_LLVM } cxx_library;

typedef struct { void *begin, *end, *capacity; } cxx_vector;
typedef struct { void *object, *counts; } cxx_shared;

/* C returns a struct through a hidden pointer, as C++ does these types, only if it is larger than two words. */
typedef struct { cxx_shared value; void *padding; } cxx_returned_shared;

static inline cxx_vector cxx_vector_of(void *items, size_t bytes) {
    return (cxx_vector){items, (char *)items + bytes, (char *)items + bytes};
}

/* A vector of strings, for C++ to copy from. It is one block, which `free(vector.begin)` releases. */
static inline cxx_vector cxx_strings(cxx_library library, const char *const *texts, size_t count) {
    size_t words = library == CXX_OLD_GNU ? 1 : library == CXX_GNU ? 4 : 3, total = count * words;
    for (size_t i = 0; i < count; i++) total += 4 + strlen(texts[i]) / sizeof(size_t);
    size_t *block = calloc(total + 1, sizeof *block), *string = block;
    if (!block) return (cxx_vector){0};
    size_t *header = block + count * words;
    for (size_t i = 0; i < count; i++, string += words) {
        size_t length = strlen(texts[i]), text = (size_t)memcpy(header + 3, texts[i], length);
        header[0] = header[1] = length;
        header[2] = (size_t)-1; /* the old GNU string's count of references: "copy me, do not share me" */
        if (library == CXX_LLVM) string[0] = (length + 32) | 1, string[1] = length, string[2] = text;
        else if (library == CXX_GNU) string[0] = text, string[1] = string[2] = length;
        else string[0] = text;
        header += 4 + length / sizeof(size_t);
    }
    return cxx_vector_of(block, count * words * sizeof *block);
}

static inline const char *cxx_text(cxx_library library, const void *string) {
    const char *const *words = string, *bytes = string;
    return library != CXX_LLVM ? words[0] : bytes[0] & 1 ? words[2] : bytes + 1;
}

/* For what no other thread holds. */
static inline void cxx_release(cxx_library library, cxx_shared *shared) {
    typedef void (*method)(void *);
    struct { method *methods; int strong, weak; } *gnu = shared->counts;
    struct { method *methods; long strong, weak; } *llvm = shared->counts; /* each is one less than the count */
    *shared = (cxx_shared){0};
    if (!gnu || (library == CXX_LLVM ? --llvm->strong != -1 : --gnu->strong != 0)) return;
    gnu->methods[2](gnu);
    if (library != CXX_LLVM && --gnu->weak == 0) gnu->methods[3](gnu);
    if (library == CXX_LLVM && --llvm->weak == -1) llvm->methods[4](llvm);
}

/* A function object with no state. Its call gets the object, and then a pointer to each argument. */
typedef bool cxx_call(const void *self, const void *first, const void *const *second);
typedef struct { _Alignas(16) void *words[6]; } cxx_function;
typedef struct cxx_callable {
    const struct cxx_callable_methods *methods;
    struct cxx_callable_methods { void *destructors[2], *clone, *clone_into, *destroy, *deallocate, *call; } own;
} cxx_callable;

static inline void *cxx_itself(void *self) { return self; }

/* LLVM's function only points at `callable`, which must therefore last. */
static inline cxx_function cxx_function_of(cxx_library library, cxx_call *call, cxx_callable *callable) {
    void *idle = (void *)cxx_itself;
    *callable = (cxx_callable){&callable->own, {{idle, idle}, idle, idle, idle, idle, (void *)call}};
    return library == CXX_LLVM ? (cxx_function){{[4] = callable}} : (cxx_function){{[2] = idle, [3] = (void *)call}};
}

#endif
