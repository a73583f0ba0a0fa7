// Uses what C has laid out as libc++'s own types, as MNN on Android does.
#include <cstdio>
#include <functional>
#include <memory>
#include <string>
#include <vector>

extern "C" void make_strings(void *), make_function(void *), release(void *);

using Strings = std::vector<std::string>;
using Callback = std::function<bool(const Strings &, const std::string *)>;

static int alive;
struct Counted {
    Counted() { alive++; }
    ~Counted() { alive--; }
};

int main() {
    alignas(16) char room[64];
    make_strings(room);
    const Strings copied = *reinterpret_cast<Strings *>(room);
    for (const auto &text : copied) std::puts(text.c_str());

    make_function(room);
    const Callback moved = std::move(*reinterpret_cast<Callback *>(room)), again = moved;
    for (const std::string text : {std::string("short"), std::string(40, 'l')}) again(copied, &text);

    auto first = std::make_shared<Counted>(), second = first;
    for (auto *holder : {&first, &second}) {
        release(holder);
        std::printf("%d alive\n", alive);
    }
}
