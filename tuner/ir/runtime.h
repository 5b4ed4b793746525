// What a lowered loop tree calls. This text is stored in the SDFG, so stock DaCe can compile it.
#include <algorithm>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>
#include <type_traits>

#ifdef _OPENMP
extern "C" int omp_get_max_threads() noexcept;
extern "C" int omp_in_parallel() noexcept;
#endif

namespace tuner_runtime {

inline int64_t threads() {
#ifdef _OPENMP
    return omp_in_parallel() ? 1 : omp_get_max_threads();
#else
    return 1;
#endif
}

// Opens no parallel region for a single part.
template <typename Part>
inline void on_threads(int64_t parts, const Part &run) {
    if (parts == 1) return run(0);
#pragma omp parallel for schedule(static, 1)
    for (int64_t part = 0; part < parts; ++part) run(part);
}

// Memory for a temporary. It only grows, so a loop that asks again and again allocates once.
template <typename T>
class Buffer {
    static constexpr std::align_val_t alignment{64};
    T *data = nullptr;
    int64_t size = -1;

public:
    Buffer() = default;
    Buffer(const Buffer &) = delete;
    ~Buffer() { ::operator delete(data, alignment); }

    T *hold(int64_t wanted) {
        if (wanted > size) {
            size = std::max(wanted, 2 * size);
            ::operator delete(data, alignment);
            data = nullptr;
            data = static_cast<T *>(::operator new(size * sizeof(T), alignment));
        }
        return static_cast<T *>(__builtin_assume_aligned(data, 64));
    }
};

template <typename T>
inline T blend(bool is_first, T first, T second) {
    using Bits = std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t>;
    Bits one = 0, other = 0, mask = -Bits(is_first);
    std::memcpy(&one, &first, sizeof(T));
    std::memcpy(&other, &second, sizeof(T));
    one = (one & mask) | (other & ~mask);
    std::memcpy(&first, &one, sizeof(T));
    return first;
}

inline double magnitude(const std::complex<double> &z) {
    const double square = z.real() * z.real() + z.imag() * z.imag();
    return square > 1e-280 && square < 1e280 ? std::sqrt(square) : std::abs(z);
}

// A tile of a product is `tile_rows` by `tile_vectors`, and fills most vector registers.
#if defined(__AVX512F__)
constexpr int vector_bytes = 64, tile_rows = 8, tile_vectors = 3;
#elif defined(__AVX__)
constexpr int vector_bytes = 32, tile_rows = 6, tile_vectors = 2;
#elif defined(__aarch64__)
constexpr int vector_bytes = 16, tile_rows = 6, tile_vectors = 4;
#else
constexpr int vector_bytes = 16, tile_rows = 4, tile_vectors = 2;
#endif
constexpr int panel_depth = 256, panel_bytes = 1 << 19;

template <typename T, int row_step, int term_step>
__attribute__((noinline)) static void multiply_tile(
    int64_t depth, const T *__restrict__ left, const T *__restrict__ right, T *__restrict__ tile) {
    typedef T Vector __attribute__((vector_size(vector_bytes), may_alias));
    Vector sums[tile_rows][tile_vectors] = {};
    const Vector *columns = reinterpret_cast<const Vector *>(right);
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, columns += tile_vectors, left += term_step) {
        Vector loaded[tile_vectors];
#pragma GCC unroll 4
        for (int v = 0; v < tile_vectors; ++v) {
            loaded[v] = columns[v];
#ifdef __x86_64__
            __asm__("" : "+v"(loaded[v]));  // Or GCC loads it again for every row.
#endif
        }
#pragma GCC unroll 8
        for (int r = 0; r < tile_rows; ++r)
#pragma GCC unroll 4
            for (int v = 0; v < tile_vectors; ++v) sums[r][v] += left[r * row_step] * loaded[v];
    }
#pragma GCC unroll 8
    for (int r = 0; r < tile_rows; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < tile_vectors; ++v)
            reinterpret_cast<Vector *>(tile)[r * tile_vectors + v] = sums[r][v];
}

// target(i, j) += left(i, k) * right(k, j), for i in rows, j in columns(i) and k in terms.
// The ends of columns(i) are affine in i. The flags tell which factors lie along k in memory.
template <typename T, bool left_along_terms, bool right_along_terms, typename Columns,
          typename Left, typename Right, typename Target>
void product(std::pair<int64_t, int64_t> rows, std::pair<int64_t, int64_t> terms, Columns columns,
             Left left, Right right, Target target) {
    constexpr int width = tile_vectors * vector_bytes / sizeof(T);
    constexpr int row_step = left_along_terms ? panel_depth + 8 : 1;
    constexpr int term_step = left_along_terms ? 1 : tile_rows;
    const auto cover = [&](int64_t first, int64_t last) {
        return std::make_pair(std::min(columns(first).first, columns(last).first),
                              std::max(columns(first).second, columns(last).second));
    };
    const auto pieces = [](int64_t size, int64_t each) { return (size + each - 1) / each; };
    // A row without columns may have no left factor either.
    const auto is_empty = [&](int64_t i) { return columns(i).second <= columns(i).first; };
    while (rows.first < rows.second && is_empty(rows.first)) ++rows.first;
    while (rows.first < rows.second && is_empty(rows.second - 1)) --rows.second;
    const int64_t height = rows.second - rows.first, length = terms.second - terms.first;
    if (height <= 0 || length <= 0) return;
    const auto all = cover(rows.first, rows.second - 1);

    // A task is a panel of columns, which stays in the second-level cache, and a band of rows.
    const int64_t tiles = pieces(all.second - all.first, width);
    const int64_t team = double(height) * tiles * width * length < 4e5 ? 1 : threads();
    const int64_t most = panel_bytes / (panel_depth * width * sizeof(T));
    const int64_t panels = std::min(tiles, pieces(pieces(tiles, most), team) * team);
    const int64_t bands = std::min(pieces(team, panels), pieces(height, tile_rows));
    const int64_t depth = pieces(length, pieces(length, panel_depth));
    int64_t next = 0;

    on_threads(team, [&](int64_t) {
        Buffer<T> buffer;
        T *__restrict__ const panel = buffer.hold(pieces(tiles, panels) * width * depth);
        alignas(64) T strip[tile_rows * (panel_depth + 8)], tile[tile_rows * width];
        for (int64_t task; (task = __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED)) < panels * bands;) {
            const int64_t p = task / bands, b = task % bands;
            const int64_t j0 = all.first + tiles * p / panels * width;
            const int64_t j1 = std::min(all.second, all.first + tiles * (p + 1) / panels * width);
            const int64_t i0 = rows.first + height * b / bands;
            const int64_t i1 = rows.first + height * (b + 1) / bands;
            for (int64_t k0 = terms.first; k0 < terms.second; k0 += depth) {
                const int64_t deep = std::min(depth, terms.second - k0);
                for (int64_t j = j0; j < j1; j += width) {
                    T *__restrict__ const to = panel + (j - j0) * deep;
                    const int64_t wide = std::min<int64_t>(width, j1 - j);
                    if (wide < width) std::fill(to, to + width * deep, T(0));
                    if (right_along_terms || wide < width) {
                        for (int64_t c = 0; c < wide; ++c)
                            for (int64_t k = 0; k < deep; ++k) to[k * width + c] = right(k0 + k, j + c);
                    } else {
                        for (int64_t k = 0; k < deep; ++k)
#pragma omp simd
                            for (int64_t c = 0; c < width; ++c) to[k * width + c] = right(k0 + k, j + c);
                    }
                }
                for (int64_t i = i0; i < i1; i += tile_rows) {
                    const int64_t high = std::min<int64_t>(tile_rows, i1 - i);
                    const auto needed = cover(i, i + high - 1);
                    if (needed.second <= j0 || needed.first >= j1) continue;
                    if (high < tile_rows) std::fill(strip, strip + tile_rows * (panel_depth + 8), T(0));
                    if (left_along_terms || high < tile_rows) {
                        for (int64_t r = 0; r < high; ++r)
#pragma omp simd
                            for (int64_t k = 0; k < deep; ++k)
                                strip[r * row_step + k * term_step] = left(i + r, k0 + k);
                    } else {
                        for (int64_t k = 0; k < deep; ++k)
#pragma omp simd
                            for (int64_t r = 0; r < tile_rows; ++r)
                                strip[r * row_step + k * term_step] = left(i + r, k0 + k);
                    }
                    for (int64_t j = j0; j < j1; j += width) {
                        if (needed.second <= j || needed.first >= j + width) continue;
                        for (int64_t r = 0; r < high; ++r) {
                            __builtin_prefetch(&target(i + r, j), 1);
                            __builtin_prefetch(&target(i + r, j + width - 1), 1);
                        }
                        multiply_tile<T, row_step, term_step>(deep, strip, panel + (j - j0) * deep, tile);
                        for (int64_t r = 0; r < high; ++r) {
                            const int64_t from = std::max(j, columns(i + r).first);
                            const int64_t to = std::min(j + width, columns(i + r).second);
                            const T *const sums = tile + r * width;
                            if (to - from == width) {
#pragma omp simd
                                for (int64_t c = 0; c < width; ++c) target(i + r, j + c) += sums[c];
                            } else {
                                for (int64_t c = from; c < to; ++c) target(i + r, c) += sums[c - j];
                            }
                        }
                    }
                }
            }
        }
    });
}

}  // namespace tuner_runtime
