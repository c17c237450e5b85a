/* The bounds and moments of the finite elements of an array, in constant memory.
 *
 * Sums are pairwise, in the order that NumPy's `sum` has, and no product is fused with a sum (see setup.py). So a
 * manifest has the same digits on every processor.
 */
#include <math.h>

#include "core.h"

enum { LANES = 8, LEAF = 128 };

static inline float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float from_float16(uint16_t bits) {
    uint32_t exponent = bits >> 10 & 0x1F, fraction = bits & 0x3FF;
    float size = exponent == 0 ? (float)fraction * 0x1p-24f
                               : from_bits((exponent == 0x1F ? 0xFF : exponent + 112) << 23 | fraction << 13);
    return bits >> 15 ? -size : size;
}

/* Run STEP(the type in memory, the member of a Bound, the number that `raw` stands for, whether that is finite). */
#define FOR_DTYPE(dtype, STEP)                                                                    \
    switch (dtype) {                                                                              \
    case BOOL: STEP(uint8_t, unsigned_, (uint8_t)(raw != 0), true); break;                        \
    case INT8: STEP(int8_t, signed_, raw, true); break;                                           \
    case INT16: STEP(int16_t, signed_, raw, true); break;                                         \
    case INT32: STEP(int32_t, signed_, raw, true); break;                                         \
    case INT64: STEP(int64_t, signed_, raw, true); break;                                         \
    case UINT8: STEP(uint8_t, unsigned_, raw, true); break;                                       \
    case UINT16: STEP(uint16_t, unsigned_, raw, true); break;                                     \
    case UINT32: STEP(uint32_t, unsigned_, raw, true); break;                                     \
    case UINT64: STEP(uint64_t, unsigned_, raw, true); break;                                     \
    case TIME: STEP(int64_t, signed_, raw, number != INT64_MIN); break;                           \
    case FLOAT16: STEP(uint16_t, real, from_float16(raw), isfinite(number)); break;               \
    case BFLOAT16: STEP(uint16_t, real, from_bits((uint32_t)raw << 16), isfinite(number)); break; \
    case FLOAT32: STEP(float, real, raw, isfinite(number)); break;                                \
    case FLOAT64: STEP(double, real, raw, isfinite(number)); break;                               \
    case COMPLEX64:                                                                               \
    case COMPLEX128: break;                                                                       \
    }

#define LOAD_NUMBER(type, i, expression)                                      \
    type raw;                                                                 \
    memcpy(&raw, elements.at + (ptrdiff_t)(i) * elements.stride, sizeof raw); \
    __auto_type number = expression

#define FIND_BOUNDS(type, member, expression, is_finite)  \
    {                                                     \
        size_t first = 0;                                 \
        for (; first < elements.count; first++) {         \
            LOAD_NUMBER(type, first, expression);         \
            if (is_finite) break;                         \
            found.nan += isnan((double)number) != 0;      \
        }                                                 \
        if (first == elements.count) return found;        \
        LOAD_NUMBER(type, first, expression);             \
        __auto_type min = number;                         \
        __auto_type max = number;                         \
        for (size_t i = first; i < elements.count; i++) { \
            LOAD_NUMBER(type, i, expression);             \
            if (is_finite) {                              \
                found.finite++;                           \
                min = number < min ? number : min;        \
                max = number > max ? number : max;        \
            } else {                                      \
                found.nan += isnan((double)number) != 0;  \
            }                                             \
        }                                                 \
        found.min.member = min;                           \
        found.max.member = max;                           \
    }

#define TAKE_ALL(type, member, expression, is_finite) \
    for (; taken < count; taken++) {                  \
        LOAD_NUMBER(type, i + taken, expression);     \
        out[taken] = (double)number;                  \
    }

#define TAKE_FINITE(type, member, expression, is_finite) \
    for (; taken < count && i < elements.count; i++) {   \
        LOAD_NUMBER(type, i, expression);                \
        if (is_finite) out[taken++] = (double)number;    \
    }

/* A pass over the finite elements. */
typedef struct {
    Elements elements;
    bool are_all_finite;
    size_t next;
} Pass;

static void take_finite(Pass *pass, size_t count, double *restrict out) {
    Elements elements = pass->elements;
    size_t i = pass->next, taken = 0;
    if (pass->are_all_finite) { /* With no branch, the compiler can use vectors. */
        FOR_DTYPE(elements.dtype, TAKE_ALL)
        i += count;
    } else {
        FOR_DTYPE(elements.dtype, TAKE_FINITE)
    }
    while (taken < count) out[taken++] = NAN; /* The array has changed since they were counted. */
    pass->next = i;
}

/* The sum of the next `count` finite elements or, given a centre, of their squared distances from it. */
static double sum(Pass *pass, size_t count, const double *centre) {
    if (count > LEAF) {
        size_t half = count / 2 / LANES * LANES;
        double first = sum(pass, half, centre);
        return first + sum(pass, count - half, centre);
    }
    double terms[LEAF], lanes[LANES] = {0};
    take_finite(pass, count, terms);
    if (centre) {
        for (size_t i = 0; i < count; i++) terms[i] = (terms[i] - *centre) * (terms[i] - *centre);
    }
    size_t done = 0;
    for (; done + LANES <= count; done += LANES) {
        for (size_t lane = 0; lane < LANES; lane++) lanes[lane] += terms[done + lane];
    }
    double total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7]));
    for (; done < count; done++) total += terms[done];
    return total;
}

Moments measure_moments(Elements elements) {
    Moments found = {0};
    FOR_DTYPE(elements.dtype, FIND_BOUNDS)
    if (!found.finite) return found;
    Pass first = {elements, found.finite == elements.count, 0}, second = first;
    double mean = sum(&first, found.finite, NULL) / (double)found.finite;
    found.m2 = sum(&second, found.finite, &mean);
    found.mean = mean;
    return found;
}
