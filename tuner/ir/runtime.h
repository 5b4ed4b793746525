// What a lowered loop tree calls. This text is stored in the SDFG, so stock DaCe can compile it.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <complex>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>
#include <thread>
#include <type_traits>
#include <utility>

#ifdef _OPENMP
extern "C" int omp_get_max_threads() noexcept;
extern "C" int omp_get_num_threads() noexcept;
extern "C" int omp_get_thread_num() noexcept;
extern "C" int omp_in_parallel() noexcept;
#endif

namespace tuner_runtime {

// The threads of one parallel region. The first leads, and hands the others one loop after another.
// That takes a tenth of the time of entering a region.
class Team {
    alignas(64) std::atomic<int64_t> posted{0};
    void (*call)(const void *, int64_t) = nullptr;
    const void *loop = nullptr;
    int64_t parts = 0;
    alignas(64) std::atomic<int64_t> finished{0};

    // Gives way soon, since the other thread may be waiting for this one's core.
    static void await(const std::atomic<int64_t> &counter, int64_t value) {
        for (int64_t tries = 0; counter.load(std::memory_order_acquire) != value; ++tries) {
            if (tries > 1000) std::this_thread::yield();
#ifdef __x86_64__
            __builtin_ia32_pause();
#endif
        }
    }

public:
    alignas(64) int64_t size = 1;
    int64_t rounds = 0;

    template <typename Part>
    void share(int64_t count, const Part &run) {
        call = [](const void *own, int64_t part) { (*static_cast<const Part *>(own))(part); };
        loop = &run, parts = count;
        posted.store(++rounds, std::memory_order_release);
        for (int64_t part = 0; part < count; part += size) run(part);
        await(finished, rounds * (size - 1));
    }

    void dismiss() {
        call = nullptr;
        posted.store(++rounds, std::memory_order_release);
    }

    void serve(int64_t member, int64_t members) {
        for (int64_t round = 1; await(posted, round), call; ++round) {
            for (int64_t part = member; part < parts; part += members) call(loop, part);
            finished.fetch_add(1, std::memory_order_release);
        }
    }
};

// The team that this thread leads, while it is not working on a part itself.
static thread_local Team *waiting_team = nullptr;

static inline int64_t threads() {
#ifdef _OPENMP
    return waiting_team ? waiting_team->size : omp_in_parallel() ? 1 : omp_get_max_threads();
#else
    return 1;
#endif
}

// Opens no parallel region for a single part.
template <typename Part>
static inline void on_threads(int64_t parts, const Part &run) {
    if (parts == 1) return run(0);
    if (Team *const team = std::exchange(waiting_team, nullptr)) {
        team->share(parts, run);
        waiting_team = team;
        return;
    }
#pragma omp parallel for schedule(static, 1)
    for (int64_t part = 0; part < parts; ++part) run(part);
}

template <typename Body>
static inline void in_team(const Body &run) {
    if (threads() == 1) return run();
#ifdef _OPENMP
    Team team;
#pragma omp parallel
    if (omp_get_thread_num() == 0) {
        team.size = omp_get_num_threads();
        waiting_team = &team;
        run();
        waiting_team = nullptr;
        team.dismiss();
    } else {
        team.serve(omp_get_thread_num(), omp_get_num_threads());
    }
#endif
}

// Python's `%` and `//`. A branch in a row's subscript would keep the row from being vectorised.
template <typename A, typename B>
static inline auto floor_remainder(A a, B b) {
    const auto rest = a % b;
    return rest + (b & -decltype(rest)((rest != 0) & ((rest < 0) != (b < 0))));
}
template <typename A, typename B>
static inline auto floor_quotient(A a, B b) {
    return a / b - ((a % b != 0) & ((a < 0) != (b < 0)));
}

// A scalar that the tasklet writes. If nothing reads it later, DaCe may put a variable in its place.
template <typename T>
inline T &written(T *scalar) { return *scalar; }
template <typename T>
inline T &written(T &scalar) { return scalar; }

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

// Copies a piece to memory, past the caches if it is made of whole cache lines. Streaming a part of
// a line would take twice as long as a plain store.
template <int64_t length, typename T>
inline void stream(T *to, const T *piece) {
#if defined(__AVX__) && defined(__GNUC__) && !defined(__NVCOMPILER) && !defined(__CUDACC__)
    typedef double Vector __attribute__((vector_size(32), may_alias));
    if (reinterpret_cast<uintptr_t>(to) % 64 == 0) {
#pragma GCC unroll 8
        for (size_t n = 0; n < length * sizeof(T) / sizeof(Vector); ++n)
            __asm__ volatile("vmovntpd %1, %0"
                             : "=m"(reinterpret_cast<Vector *>(to)[n])
                             : "x"(reinterpret_cast<const Vector *>(piece)[n]));
        return;
    }
#endif
#pragma omp simd
    for (int64_t n = 0; n < length; ++n) to[n] = piece[n];
}

// Where the piece after `first` starts: on a cache line of its row, but no later than `last`.
template <int64_t length, typename T>
inline int64_t next_piece(int64_t first, int64_t last, const T *row) {
    const int64_t into_line = reinterpret_cast<uintptr_t>(row) % 64 / sizeof(T);
    return first == last ? last + 1 : std::min(first + length - into_line, last);
}

// Without this, another thread might see a later store before the streamed ones.
inline void end_streams() {
#ifdef __AVX__
    __asm__ volatile("sfence" ::: "memory");
#endif
}

// GCC vectorises no loop that loads a `bool`.
inline bool is_set(const bool &flag) { return reinterpret_cast<const unsigned char &>(flag) != 0; }
// After a plain store, it would take such a load for one of a `bool` again.
inline void set(bool &flag, bool value) { reinterpret_cast<unsigned char &>(flag) = value; }

template <typename T>
inline T *parts_of(std::complex<T> *numbers) { return reinterpret_cast<T *>(numbers); }
template <typename T>
inline const T *parts_of(const std::complex<T> *numbers) { return reinterpret_cast<const T *>(numbers); }

template <typename To, typename From>
inline To same_bits(From value) {
    To result;
    std::memcpy(&result, &value, sizeof result);
    return result;
}

// AVX2 has no instruction for this. Each half goes into the digits of a double, whose leading
// power of two is then taken off. Only the last sum rounds.
inline double to_double(int64_t number) {
#if defined(__AVX2__) && !defined(__AVX512DQ__)
    const uint64_t high = uint64_t(number) >> 32, low = uint64_t(number) & 0xffffffff;
    return (same_bits<double>(high ^ 0x4530000080000000) - (0x1p84 + 0x1p63 + 0x1p52)) +
           same_bits<double>(low | 0x4330000000000000);
#else
    return double(number);
#endif
}

// The argument of a cosine. GCC would join that with the sine of the same number, in a call that
// has no SIMD form.
template <typename T>
inline T unsigned_angle(T angle) {
#ifdef TUNER_VECTOR_MATH
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    return same_bits<T>(Bits(same_bits<Bits>(angle) & (~Bits(0) >> 1)));
#else
    return angle;
#endif
}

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

// `factor * x`, which stays NaN where the compiler sees that the factor is zero.
template <typename T>
inline T times(T factor, T x) { return blend(factor == 0, x - x, factor * x); }

template <typename T>
inline bool differs(T first, T second) {
    std::conditional_t<sizeof(T) <= 4, uint32_t, uint64_t> one = 0, other = 0;
    std::memcpy(&one, &first, sizeof(T));
    std::memcpy(&other, &second, sizeof(T));
    return one != other;
}

inline bool likely(bool holds) {
#if __has_builtin(__builtin_expect_with_probability)
    return __builtin_expect_with_probability(holds, true, 0.99);
#else
    return holds;
#endif
}

// Entries of a table that has passed a test. Only the tree's analysis needs to know that.
template <typename T>
inline T rising(T entry, int64_t) { return entry; }
template <typename T>
inline T distinct(T entry, int64_t) { return entry; }

inline bool fits(int64_t number, int bits) {
    return (uint64_t(number) + (uint64_t(1) << bits)) >> (bits + 1) == 0;
}

// Whether Python takes the subscript, which counts from the end if it is negative.
inline bool is_valid(int64_t at, int64_t size) {
    return likely(uint64_t(at) < uint64_t(size)) || (at < 0 && at + size >= 0);
}

// Where it leads, or 0 if it is not valid.
inline int64_t checked(int64_t at, int64_t size) {
    if (likely(uint64_t(at) < uint64_t(size))) return at;
    return is_valid(at, size) ? at + size : 0;
}

// A store under a condition, without a branch that could be mispredicted.
template <typename T, typename Value>
inline void store_if(bool is_taken, T *array, int64_t place, Value value) {
    T spare;
    const uintptr_t address = uintptr_t(array) + uintptr_t(place) * sizeof(T);
    *reinterpret_cast<T *>(blend(is_taken, address, uintptr_t(&spare))) = value;
}

// Without `-fno-math-errno`, GCC vectorises no loop with a square root. So this one comes with its
// SIMD forms, under the names that the vector ABI gives them.
#if defined(__x86_64__) && defined(__GNUC__) && !defined(__NO_MATH_ERRNO__) && \
    !defined(__clang__) && !defined(__NVCOMPILER) && !defined(__CUDACC__)
#define TUNER_ROOT(T, bytes, name, instruction)                                                   \
    extern "C" inline __attribute__((used, visibility("hidden"))) auto name(                      \
        T __attribute__((vector_size(bytes))) x) -> decltype(x) {                                 \
        __asm__(instruction " %0, %0" : "+x"(x));                                                 \
        return x;                                                                                 \
    }
#ifdef __AVX__
TUNER_ROOT(double, 16, _ZGVbN2v_sqrt, "vsqrtpd") TUNER_ROOT(float, 16, _ZGVbN4v_sqrtf, "vsqrtps")
TUNER_ROOT(double, 32, _ZGVcN4v_sqrt, "vsqrtpd") TUNER_ROOT(float, 32, _ZGVcN8v_sqrtf, "vsqrtps")
TUNER_ROOT(double, 32, _ZGVdN4v_sqrt, "vsqrtpd") TUNER_ROOT(float, 32, _ZGVdN8v_sqrtf, "vsqrtps")
#else
TUNER_ROOT(double, 16, _ZGVbN2v_sqrt, "sqrtpd") TUNER_ROOT(float, 16, _ZGVbN4v_sqrtf, "sqrtps")
#endif
#ifdef __AVX512F__
TUNER_ROOT(double, 64, _ZGVeN8v_sqrt, "vsqrtpd") TUNER_ROOT(float, 64, _ZGVeN16v_sqrtf, "vsqrtps")
#endif
#undef TUNER_ROOT
__attribute__((const, simd("notinbranch"))) double root(double) noexcept __asm__("sqrt");
__attribute__((const, simd("notinbranch"))) float root(float) noexcept __asm__("sqrtf");
#else
template <typename T>
inline T root(T square) { return std::sqrt(square); }
#endif

// `hypot` without a branch. A power of two keeps the squares in range.
inline double magnitude(double a, double b) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    const double x = std::fabs(a), y = std::fabs(b), larger = x > y ? x : y;
    const bool is_large = larger > 0x1p500, is_small = larger < 0x1p-500;
    const double scale = blend(is_large, 0x1p-600, blend(is_small, 0x1p600, 1.0));
    const double unit = blend(is_large, 0x1p600, blend(is_small, 0x1p-600, 1.0));
    const double root = std::sqrt((x * scale) * (x * scale) + (y * scale) * (y * scale));
    return blend((x == infinity) | (y == infinity), infinity, root * unit);
}

// `fmod`. A rest in this range comes from the right quotient, and has no rounding error.
inline double rest_of(double a, double b) {
#ifdef __FP_FAST_FMA
    const double size = std::fabs(a), unit = std::fabs(b);
    const double rest = std::fma(-std::trunc(size / unit), unit, size);
    if (rest >= 0 && rest < unit) return std::copysign(rest, a);
#endif
    return std::fmod(a, b);
}

// `pow(x, halves / 2.0)`, for an odd number of halves but one.
template <int halves, typename T>
inline T half_power(T x) {
    constexpr T infinity = std::numeric_limits<T>::infinity();
    const T base = halves < 0 ? 1 / std::fabs(x) : std::fabs(x);
    T power = std::sqrt(base);
    for (int done = 1; done < (halves < 0 ? -halves : halves); done += 2) power *= base;
    return (x < 0) & (x > -infinity) ? std::numeric_limits<T>::quiet_NaN() : power;
}

// `pow(x, n)` for `n` from 0 to 31, without a loop or a branch.
template <typename T>
inline T small_power(T x, int64_t n) {
    const T x2 = x * x, x4 = x2 * x2, x8 = x4 * x4, one = 1;
    const T low = blend(n & 1, x, one) * blend(n & 2, x2, one) * blend(n & 4, x4, one);
    return low * blend(n & 8, x8, one) * blend(n & 16, x8 * x8, one);
}

// `x > 0`, in a form that a test around it does not decide. The compiler drops that test later.
template <typename T>
inline bool is_positive(T x) {
    std::conditional_t<sizeof(T) == 4, int32_t, int64_t> bits;
    std::memcpy(&bits, &x, sizeof(T));
    return (bits > 0) & (x == x);
}

// These call their function with a plain number in place of one whose result is known.
namespace shielded {

#define TUNER_LOGARITHM(name)                                                      \
    template <typename T>                                                          \
    inline T name(T x) {                                                           \
        using Limits = std::numeric_limits<T>;                                     \
        const bool is_plain = is_positive(x);                                      \
        const T known = blend(x == 0, -Limits::infinity(), Limits::quiet_NaN());   \
        return blend(is_plain, std::name(blend(is_plain, x, T(1))), known);        \
    }
TUNER_LOGARITHM(log) TUNER_LOGARITHM(log2) TUNER_LOGARITHM(log10)
#undef TUNER_LOGARITHM

template <typename T>
inline T exp(T x) {
    const bool is_plain = x > (sizeof(T) == 4 ? -104 : -746);
    return blend(is_plain, std::exp(blend(is_plain, x, T(0))), blend(x != x, x, T(0)));
}

template <typename T>
inline T pow(T x, T y) {
    using Limits = std::numeric_limits<T>;
    const bool is_fraction = std::fabs(y - std::trunc(y)) > 0;
    const bool is_known = is_fraction & !is_positive(x) & (x != -Limits::infinity());
    const T known = blend(x == 0, blend(y > 0, T(0), Limits::infinity()), Limits::quiet_NaN());
    return blend(is_known, known, std::pow(blend(is_known, T(1), x), y));
}

}  // namespace shielded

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

// The last tile of a row may need fewer vectors.
template <typename T, int row_step, int term_step, int vectors>
__attribute__((noinline)) static void multiply_tile(
    int64_t depth, const T *__restrict__ left, const T *__restrict__ right, T *__restrict__ tile) {
    typedef T Vector __attribute__((vector_size(vector_bytes), may_alias));
    Vector sums[tile_rows][vectors] = {};
    const Vector *columns = reinterpret_cast<const Vector *>(right);
#pragma GCC unroll 4
    for (int64_t k = 0; k < depth; ++k, columns += tile_vectors, left += term_step) {
        Vector loaded[vectors];
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) {
            loaded[v] = columns[v];
#ifdef __x86_64__
            __asm__("" : "+v"(loaded[v]));  // Or GCC loads it again for every row.
#endif
        }
#pragma GCC unroll 8
        for (int r = 0; r < tile_rows; ++r)
#pragma GCC unroll 4
            for (int v = 0; v < vectors; ++v) sums[r][v] += left[r * row_step] * loaded[v];
    }
#pragma GCC unroll 8
    for (int r = 0; r < tile_rows; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v)
            reinterpret_cast<Vector *>(tile)[r * tile_vectors + v] = sums[r][v];
}

using Range = std::pair<int64_t, int64_t>;

inline Range overlap(Range one, Range other) {
    return {std::max(one.first, other.first), std::min(one.second, other.second)};
}

inline Range hull(Range one, Range other) {
    return {std::min(one.first, other.first), std::max(one.second, other.second)};
}

inline int64_t length(Range range) { return range.second - range.first; }

inline int64_t pieces(int64_t size, int64_t each) { return (size + each - 1) / each; }

// How many threads divide the columns of a product, where the others divide its rows. A thread
// packs its rows once for each panel, and packing an element takes as long as two vectors' products.
// Rows win a close call, since the loops before and after a product divide those too.
inline int64_t threads_across(int64_t team, int64_t rows, int64_t tiles, int64_t width, int64_t panels) {
    const auto time = [&](int64_t across) {
        const int64_t height = pieces(rows, team / across * tile_rows) * tile_rows;
        const int64_t breadth = pieces(tiles, across) * width;
        return height * breadth + 2 * width / tile_vectors * (height * pieces(panels, across) + breadth);
    };
    int64_t best = 1;
    for (int64_t across = 2; across <= std::min(team, tiles); ++across)
        if (time(across) < 0.97 * time(best)) best = across;
    return best;
}

// to[line * line_step + k * term_step] = factor(first line + line, first term + k), padded with
// zeroes to `lines`. The loops follow the factor's memory.
template <int lines, int line_step, int term_step, bool along_terms, typename T, typename Factor>
inline void pack(T *__restrict__ to, Range own, Range terms, const Factor &factor) {
    const int64_t depth = length(terms), count = length(own);
    if (along_terms || count < lines) {
        for (int64_t line = 0; line < count; ++line)
#pragma omp simd
            for (int64_t k = 0; k < depth; ++k)
                to[line * line_step + k * term_step] = factor(own.first + line, terms.first + k);
        for (int64_t line = count; line < lines; ++line)
            for (int64_t k = 0; k < depth; ++k) to[line * line_step + k * term_step] = 0;
    } else {
        for (int64_t k = 0; k < depth; ++k)
#pragma omp simd
            for (int64_t line = 0; line < lines; ++line)
                to[line * line_step + k * term_step] = factor(own.first + line, terms.first + k);
    }
}

// target(i, j) += left(i, k) * right(k, j), for i in rows, k in terms(i) and j in columns(i).
// The ends of one of those two ranges may move with i, by one from row to row.
template <typename T, bool left_along_terms, bool right_along_terms, typename Terms,
          typename Columns, typename Left, typename Right, typename Target>
static void product(Range rows, Terms terms, Columns columns, Left left, Right right, Target target) {
    constexpr int width = tile_vectors * vector_bytes / sizeof(T);
    constexpr int row_step = left_along_terms ? panel_depth + 8 : 1;
    constexpr int term_step = left_along_terms ? 1 : tile_rows;
    // A row with nothing to do may have no left factor either.
    const auto is_empty = [&](int64_t i) { return length(columns(i)) <= 0 || length(terms(i)) <= 0; };
    while (length(rows) > 0 && is_empty(rows.first)) ++rows.first;
    while (length(rows) > 0 && is_empty(rows.second - 1)) --rows.second;
    if (length(rows) <= 0) return;
    const Range all_columns = hull(columns(rows.first), columns(rows.second - 1));
    const Range all_terms = hull(terms(rows.first), terms(rows.second - 1));

    // Some rows times a packed panel. The terms that they share go through registers.
    const auto multiply = [&](Range strip, Range across, Range along, const T *__restrict__ panel) {
        alignas(64) T packed[tile_rows * (panel_depth + 8)], tile[tile_rows * width];
        const int64_t top = strip.first, bottom = strip.second - 1, depth = length(along);
        const Range needed = overlap(across, hull(columns(top), columns(bottom)));
        Range shared = overlap(along, overlap(terms(top), terms(bottom)));
        if (length(needed) <= 0) return;
        if (length(shared) <= 0) shared = {along.first, along.first};
        pack<tile_rows, row_step, term_step, left_along_terms>(packed, strip, shared, left);
        const int64_t first = needed.first - (needed.first - across.first) % width;
        for (int64_t j = first; j < needed.second && length(shared); j += width) {
            const T *const from = panel + (j - across.first) * depth;
            const int64_t end = std::min(j + width, needed.second);
            for (int64_t i = top; i <= bottom; ++i) {
                for (int64_t c = j; c < end; c += 64 / sizeof(T)) __builtin_prefetch(&target(i, c), 1);
                __builtin_prefetch(&target(i, end - 1), 1);
            }
            const int64_t vectors = pieces(end - j, width / tile_vectors);
            const auto kernel = vectors == 1   ? multiply_tile<T, row_step, term_step, 1>
                                : vectors == 2 ? multiply_tile<T, row_step, term_step, 2>
                                               : multiply_tile<T, row_step, term_step, tile_vectors>;
            kernel(length(shared), packed, from + (shared.first - along.first) * width, tile);
            for (int64_t i = top; i <= bottom; ++i) {
                const Range own = overlap({j, j + width}, columns(i));
                const T *const sums = tile + (i - top) * width;
                if (length(own) == width) {
#pragma omp simd
                    for (int64_t c = 0; c < width; ++c) target(i, j + c) += sums[c];
                } else {
#pragma omp simd
                    for (int64_t c = own.first; c < own.second; ++c) target(i, c) += sums[c - j];
                }
            }
        }
        for (int64_t i = top; i <= bottom; ++i) {
            const Range own = overlap(along, terms(i)), wanted = overlap(across, columns(i));
            for (Range rest : {Range(own.first, shared.first), Range(shared.second, own.second)})
                for (int64_t k = overlap(own, rest).first; k < overlap(own, rest).second; ++k)
#pragma omp simd
                    for (int64_t j = wanted.first; j < wanted.second; ++j)
                        target(i, j) += left(i, k) * right(k, j);
        }
    };

    // A task is a panel of columns, which stays in the second-level cache, and a band of rows.
    const int64_t tiles = pieces(length(all_columns), width);
    const double work = double(length(rows)) * length(all_columns) * length(all_terms);
    const int64_t team = work < 4e5 ? 1 : threads();
    const int64_t fewest = pieces(tiles, panel_bytes / (panel_depth * width * sizeof(T)));
    const Range highest = columns(rows.first), lowest = columns(rows.second - 1);
    const bool is_box = highest == lowest && terms(rows.first) == terms(rows.second - 1);
    // In a triangle the tallest panels go first, so that each thread gets a tall and a short one.
    const int64_t round = is_box ? threads_across(team, length(rows), tiles, width, fewest)
                                 : (team > 1 && highest != lowest ? 2 : 1) * team;
    const int64_t panels = std::min(tiles, pieces(fewest, round) * round);
    const int64_t bands =
        std::min(is_box ? team / round : pieces(team, panels), pieces(length(rows), tile_rows));
    const int64_t depth = pieces(length(all_terms), pieces(length(all_terms), panel_depth));
    int64_t next = 0;
    const auto take = [&] { return __atomic_fetch_add(&next, 1, __ATOMIC_RELAXED); };

    on_threads(team, [&](int64_t) {
        Buffer<T> buffer;
        T *const panel = buffer.hold(pieces(tiles, panels) * width * depth);
        for (int64_t turn = take(); turn < panels * bands; turn = take()) {
            const int64_t task = highest.first != lowest.first ? panels * bands - 1 - turn : turn;
            const auto column = [&](int64_t p) { return all_columns.first + tiles * p / panels * width; };
            const auto row = [&](int64_t b) { return rows.first + length(rows) * b / bands; };
            const Range across = overlap(all_columns, {column(task / bands), column(task / bands + 1)});
            const Range band = {row(task % bands), row(task % bands + 1)};
            for (int64_t k = all_terms.first; k < all_terms.second; k += depth) {
                const Range along = overlap(all_terms, {k, k + depth});
                for (int64_t j = across.first; j < across.second; j += width)
                    pack<width, 1, width, right_along_terms>(
                        panel + (j - across.first) * length(along), overlap(across, {j, j + width}),
                        along, [&](int64_t c, int64_t t) { return right(t, c); });
                for (int64_t i = band.first; i < band.second; i += tile_rows)
                    multiply(overlap(band, {i, i + tile_rows}), across, along, panel);
            }
        }
    });
}

}  // namespace tuner_runtime
