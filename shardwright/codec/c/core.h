/* The compiled core: what its files share. Only module.c knows Python.
 *
 * Every byte of a record is untrusted, and so is every offset, which may come from a damaged index. So bytes are
 * reached only through a Span, which is checked when it is made and shrinks as it is read. No function keeps any state
 * between calls, so all may run on many threads at once.
 */
#ifndef SHARDWRIGHT_CORE_H
#define SHARDWRIGHT_CORE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "shardwright needs a little-endian 64-bit processor"
#endif

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* An element of a caller's int64 array, which need not be aligned. */
typedef int64_t Index __attribute__((aligned(1), may_alias));

/* Bytes to read, and room to write. */
typedef struct {
    const uint8_t *at;
    size_t size;
} Span;
typedef struct {
    uint8_t *at;
    size_t size;
} Room;

static inline void skip(Span *span, size_t size) {
    span->at += size;
    span->size -= size;
}

/* The part of `whole` from `start` up to `stop`, if it has one. */
static inline bool slice(Span whole, int64_t start, int64_t stop, Span *part) {
    if (start < 0 || stop < start || (uint64_t)stop > whole.size) return false;
    *part = (Span){whole.at + start, (size_t)(stop - start)};
    return true;
}

static inline uint32_t load32(const uint8_t *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static inline uint64_t load64(const uint8_t *at) {
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static inline void store32(uint8_t *at, uint32_t word) { memcpy(at, &word, sizeof word); }

static inline void store64(uint8_t *at, uint64_t word) { memcpy(at, &word, sizeof word); }

/* NumPy's element types. */
typedef enum {
    BOOL,
    INT8,
    INT16,
    INT32,
    INT64,
    UINT8,
    UINT16,
    UINT32,
    UINT64,
    TIME,
    FLOAT16,
    BFLOAT16,
    FLOAT32,
    FLOAT64,
    COMPLEX64,
    COMPLEX128,
} Dtype;

static inline size_t size_of(Dtype dtype) {
    static const uint8_t sizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 8, 2, 2, 4, 8, 8, 16};
    return sizes[dtype];
}

/* How a feature is stored. The first four are the kinds of list, by their field numbers in a tf.train.Feature.
 * RAW is a bytes list whose one string holds the elements as they are in memory. */
typedef enum { NO_LIST, BYTES_LIST, FLOAT_LIST, INT64_LIST, RAW } Encoding;

typedef enum {
    OK,
    BAD_PLACE, /* The offsets lie outside the data, or the record's header does not bear them out. */
    BAD_CHECKSUM,
    UNUSUAL, /* The record is no Example in the usual form. */
    MISFIT,  /* A value does not fit its feature, or its room. */
    NO_MEMORY,
} Status;

/* crc32c.c */

/* Call this once, before any other function. It gives the name of the instructions that it chose. */
const char *prepare_crc32c(void);
uint32_t crc32c(uint32_t crc, Span data);
uint32_t crc32c_by_table(uint32_t crc, Span data);
/* As `crc32c`, given the CRC of `data` by itself. With the instructions, that spares reading it. */
uint32_t join_crc32c(uint32_t crc, Span data, uint32_t of_data);

/* framing.c */

enum { HEADER = 12, FOOTER = 4 };

/* Range i is the bytes from starts[i] up to stops[i] of buffers[sources[i]], or of buffers[0] with no `sources`. */
typedef struct {
    const Span *buffers;
    size_t buffer_count, count;
    const Index *sources, *starts, *stops;
} Ranges;

static inline bool get_range(const Ranges *ranges, size_t i, Span *range) {
    uint64_t source = ranges->sources ? (uint64_t)ranges->sources[i] : 0;
    return source < ranges->buffer_count && slice(ranges->buffers[source], ranges->starts[i], ranges->stops[i], range);
}

static inline Span payload_of(Span frame) { return (Span){frame.at + HEADER, frame.size - HEADER - FOOTER}; }

uint32_t mask_crc(uint32_t crc);
bool has_good_header(Span frame);
bool has_good_payload(Span frame);
size_t measure_frame(Span data);
uint32_t add_frame_to_crc(uint32_t crc, Span frame);
void seal_frame(Room frame);
void prefetch_range(const Ranges *ranges, size_t i, size_t part);
bool gather(const Ranges *ranges, Room out);
bool read_range(int file, int64_t start, Room out);
size_t read_ranges(int file, const Index *starts, const Index *stops, size_t count, Room out);

/* lists.c */

typedef struct {
    void *items;
    size_t count, capacity;
} Vector;
void *append(Vector *vector, size_t item_size);

/* Distinct names, numbered as they are met. Start with all zeros but for the seed, which keeps the hash unguessable. */
typedef struct {
    Span text;
    size_t successor;
} Name;
typedef struct {
    uint64_t seed;
    Vector list;
    size_t *table, table_size, latest;
} Names;
#define NO_NAME SIZE_MAX
size_t look_up_name(Names *names, Span text);
void free_names(Names *names);

/* One list of one record. Its start and size count bytes of the data, or for a bytes list, strings. */
typedef struct {
    size_t name;
    int64_t row, start, size;
    Encoding kind;
} List;
typedef struct {
    int64_t start, size;
} String;
typedef struct {
    Names names;
    Vector lists, strings, unusual_rows, latest_lists;
} Found;
typedef struct {
    Index *edges, *rows, *starts, *sizes;
    uint8_t *kinds;
} ListsByName;
Status find_lists(const Ranges *payloads, Found *found);
void group_lists(const Found *found, ListsByName out);
void free_found(Found *found);

/* decode.c */

enum { MOST_AXES = 16 };

/* Where one feature's values go. `values`, `shapes` and `present` have a row for each record; the last two may be NULL.
 */
typedef struct {
    Span name, shape_name; /* The shape's is empty unless it is stored. */
    Encoding encoding;
    Dtype dtype;
    bool optional, empty_is_gap;
    size_t rank;
    int64_t shape[MOST_AXES];  /* -1 where it varies. */
    int64_t padded[MOST_AXES]; /* The shape of a row. */
    size_t row_bytes;
    Span pad; /* One element. */
    uint8_t *values, *present;
    Index *shapes;
    const uint8_t *placed; /* Where the record lacks a value that is in its row already, or NULL. */
} Target;

typedef struct {
    Target *targets;
    size_t target_count, row_count;
    const Index *rows; /* The row of each record, or NULL for its own number. */
    bool check, refuse_other_names;
    uint64_t seed;
} Batch;

Status unpack_integers(Span packed, Dtype dtype, Room *out);
Status fill_rows(const Ranges *frames, const Batch *batch, size_t *next);

/* reading.c */

bool read_rows(const Ranges *frames, const Batch *batch, Room room);

/* encode.c */

/* One feature's values. A record has the elements between its two `edges`, or with none, the next `width`.
 * The elements of a bytes list are strings, which lie between their `string_edges` in `values`. */
typedef struct {
    Span name, values;
    Encoding encoding;
    Dtype dtype;
    size_t width, string_count;
    const Index *edges, *string_edges;
    const uint8_t *present;
} Source;

typedef struct {
    const Source *sources;
    size_t source_count, count;
} Examples;
bool measure_examples(const Examples *examples, Index *lengths);
bool write_examples(const Examples *examples, const Index *lengths, Room out);

/* statistics.c */

/* `count` elements, each `stride` bytes after the one before. */
typedef struct {
    const uint8_t *at;
    size_t count;
    ptrdiff_t stride;
    Dtype dtype;
} Elements;
typedef union {
    int64_t signed_;
    uint64_t unsigned_;
    double real;
} Bound;
typedef struct {
    size_t finite, nan;
    Bound min, max;
    double mean, m2;
} Moments;
Moments measure_moments(Elements elements);

/* keys.c */

/* `count` strings between their `edges` in `data`, or with no edges, words of 8 bytes. */
typedef struct {
    Span data;
    const Index *edges;
    size_t count;
} Keys;
typedef struct {
    Keys keys;
    uint32_t *slots;
    size_t slot_count; /* A power of two. */
    uint64_t seed;
} KeyIndex;
bool hash_keys(const Keys *keys, uint64_t seed, uint8_t *out);
bool index_keys(const KeyIndex *index);
bool find_keys(const KeyIndex *index, const Keys *wanted, Index first, Index *out);

#endif
