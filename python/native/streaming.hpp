// Stores that go past the cache, where the processor has them. The host's memory limits the fastest queries, and an
// ordinary store would first read the line that it fills.
#ifndef NATIVE_STREAMING_HPP
#define NATIVE_STREAMING_HPP

#include <cstddef>
#include <cstring>

#if defined(__SSE2__) || defined(_M_X64) && !defined(_M_ARM64EC)
#include <emmintrin.h>

template <class Number> void stream(Number *to, Number value) {
    int word;
    static_assert(sizeof value == sizeof word, "a streamed number has 32 bits");
    std::memcpy(&word, &value, sizeof word);
    _mm_stream_si32(reinterpret_cast<int *>(to), word);
}

// `to` is aligned to 16 bytes.
inline void stream_bytes(void *to, const void *from, size_t size) {
    auto *target = static_cast<__m128i *>(to);
    const auto *source = static_cast<const __m128i *>(from);
    for (; size >= sizeof *target; size -= sizeof *target) _mm_stream_si128(target++, _mm_loadu_si128(source++));
    std::memcpy(target, source, size);
}

// Until this, other threads and devices may not see the stores.
inline void finish_streaming() { _mm_sfence(); }

#else

template <class Number> void stream(Number *to, Number value) { *to = value; }
inline void stream_bytes(void *to, const void *from, size_t size) { std::memcpy(to, from, size); }
inline void finish_streaming() {}

#endif

#endif
