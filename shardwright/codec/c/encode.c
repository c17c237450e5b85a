/* Columns to framed Examples in the usual form, with the shortest varints, and the entries in the columns' order.
 *
 * Protobuf puts each size before its message, so a list is measured before it is written. A source may be a mapped
 * file that changes in between. Then the write fails, and never leaves its room.
 */
#include "example.h"

/* One byte for each 7 bits. Up to 64 bits, 9 / 64 is as good as a seventh, and quicker. */
static inline size_t measure_varint(uint64_t value) {
    return ((63u ^ (unsigned)__builtin_clzll(value | 1)) * 9 + 73) / 64;
}

static inline size_t measure_field(size_t body) { return (body < MORE ? 2 : 1 + measure_varint(body)) + body; }

static inline uint8_t *put_varint(uint8_t *at, uint64_t value) {
    for (; value >= MORE; value >>= 7) *at++ = (uint8_t)(value | MORE);
    *at++ = (uint8_t)value;
    return at;
}

/* A varint, or NULL if it does not fit before `end`. Where there is room it is written as one word, since a branch on
 * its size cannot be predicted. What lies behind it may be overwritten. */
static inline uint8_t *put_integer(uint8_t *at, const uint8_t *end, uint64_t value) {
    size_t size = measure_varint(value), room = (size_t)(end - at);
    if (size > 8 || room < 8) return size <= room ? put_varint(at, value) : NULL;
    /* Each step moves every second group of digits up, away from its neighbour. */
    uint64_t word = (value & 0x000000000FFFFFFFu) | (value & 0x00FFFFFFF0000000u) << 4;
    word = (word & 0x00003FFF00003FFFu) | (word & 0x0FFFC0000FFFC000u) << 2;
    word = (word & 0x007F007F007F007Fu) | (word & 0x3F803F803F803F80u) << 1;
    word |= MORE_IN_EACH & (((uint64_t)1 << 8 * (size - 1)) - 1);
    memcpy(at, &word, sizeof word);
    return at + size;
}

static inline uint8_t *put_head(uint8_t *at, uint8_t tag, size_t body) {
    *at++ = tag;
    return put_varint(at, body);
}

static inline uint8_t *put_bytes(uint8_t *at, Span bytes) {
    size_t size = bytes.size;
    if (size > 8) {
        memcpy(at, bytes.at, size);
    } else if (size >= 4) { /* Names and cells are mostly so short that a call would cost more than the copy. */
        memcpy(at, bytes.at, 4);
        memcpy(at + size - 4, bytes.at + size - 4, 4);
    } else if (size) {
        at[0] = bytes.at[0];
        at[size / 2] = bytes.at[size / 2];
        at[size - 1] = bytes.at[size - 1];
    }
    return at + size;
}

#define LOAD(type)                        \
    {                                     \
        type value;                       \
        memcpy(&value, at, sizeof value); \
        return (uint64_t)(int64_t)value;  \
    }

/* An element as protobuf has it: with its sign extended to 64 bits. */
static inline uint64_t load_integer(const uint8_t *at, Dtype dtype) {
    switch (dtype) {
    case BOOL: return *at != 0;
    case INT8: LOAD(int8_t)
    case INT16: LOAD(int16_t)
    case INT32: LOAD(int32_t)
    case UINT8: LOAD(uint8_t)
    case UINT16: LOAD(uint16_t)
    case UINT32: LOAD(uint32_t)
    default: LOAD(int64_t)
    }
}

static inline bool get_string(const Source *source, int64_t i, Span *string) {
    return slice(source->values, source->string_edges[i], source->string_edges[i + 1], string);
}

/* One record's value: its elements, and the size of each message around them, from the inside out. */
typedef struct {
    int64_t first, stop;
    Span bytes;
    size_t values, list, feature, entry;
} Value;

static inline __attribute__((always_inline)) bool measure_value(const Source *source, size_t row, Value *value) {
    int64_t first = source->edges ? source->edges[row] : (int64_t)(row * source->width);
    int64_t stop = source->edges ? source->edges[row + 1] : (int64_t)((row + 1) * source->width);
    *value = (Value){.first = first, .stop = stop};
    if (first < 0 || stop < first) return false;
    if (source->encoding == BYTES_LIST) {
        if ((size_t)stop > source->string_count) return false;
        for (int64_t i = first; i < stop; i++) {
            Span string;
            if (!get_string(source, i, &string)) return false;
            value->list += measure_field(string.size);
        }
    } else {
        int64_t step = (int64_t)size_of(source->dtype);
        if ((size_t)stop > source->values.size) return false; /* So that the products cannot overflow. */
        if (!slice(source->values, first * step, stop * step, &value->bytes)) return false;
        if (source->encoding == INT64_LIST) {
            for (int64_t i = 0; i < stop - first; i++) {
                value->values += measure_varint(load_integer(value->bytes.at + i * step, source->dtype));
            }
        } else {
            value->values = value->bytes.size;
        }
        /* Protobuf leaves out packed numbers if there are none. */
        if (value->values || source->encoding == RAW) value->list = measure_field(value->values);
    }
    value->feature = measure_field(value->list);
    value->entry = measure_field(source->name.size) + measure_field(value->feature);
    return true;
}

/* Write a measured entry up to `end`, where it must stop. */
static inline bool write_entry(const Source *source, const Value *value, uint8_t *at, const uint8_t *end) {
    at = put_head(at, TAG(1), value->entry);
    at = put_bytes(put_head(at, TAG(1), source->name.size), source->name);
    at = put_head(at, TAG(2), value->feature);
    at = put_head(at, TAG(source->encoding == RAW ? BYTES_LIST : source->encoding), value->list);
    if (source->encoding == BYTES_LIST) {
        for (int64_t i = value->first; i < value->stop; i++) {
            Span string;
            if (!get_string(source, i, &string) || measure_field(string.size) > (size_t)(end - at)) return false;
            at = put_bytes(put_head(at, TAG(1), string.size), string);
        }
        return at == end;
    }
    if (value->list) at = put_head(at, TAG(1), value->values);
    if (source->encoding != INT64_LIST) return put_bytes(at, value->bytes) == end;
    for (size_t done = 0; done < value->bytes.size; done += size_of(source->dtype)) {
        if (!(at = put_integer(at, end, load_integer(value->bytes.at + done, source->dtype)))) return false;
    }
    return at == end;
}

/* Whether every record has a cell of this source: most of a table's entries are that. */
static inline bool has_cells(const Source *source, size_t count) {
    return are_cell_numbers(source->encoding, source->dtype) && !source->edges && !source->present &&
           source->width == 1 && source->name.size <= LONGEST_CELL_NAME &&
           source->values.size >= count * size_of(source->dtype);
}

static inline void measure_cells(const Source *source, size_t count, Index *restrict lengths) {
    Dtype dtype = source->dtype;
    for (size_t row = 0; row < count; row++) {
        const uint8_t *value = source->values.at + row * size_of(dtype);
        size_t size = dtype == FLOAT32 ? sizeof(float) : measure_varint(load_integer(value, dtype));
        lengths[row] += (int64_t)(CELL_BYTES + source->name.size + size);
    }
}

/* The length of each Example. False if the edges lie outside the values. */
bool measure_examples(const Examples *examples, Index *lengths) {
    for (size_t row = 0; row < examples->count; row++) lengths[row] = 0;
    for (size_t i = 0; i < examples->source_count; i++) {
        const Source source = examples->sources[i];
        if (has_cells(&source, examples->count)) {
            measure_cells(&source, examples->count, lengths);
            continue;
        }
        for (size_t row = 0; row < examples->count; row++) {
            Value value;
            if (source.present && !source.present[row]) continue;
            if (!measure_value(&source, row, &value)) return false;
            lengths[row] += (int64_t)measure_field(value.entry);
        }
    }
    for (size_t row = 0; row < examples->count; row++) lengths[row] = (int64_t)measure_field((size_t)lengths[row]);
    return true;
}

/* A record that is being written: its entries so far end at `at`, and its payload at `end`. */
typedef struct {
    uint8_t *at, *end;
} Cursor;

/* Start a framed record with a payload of `length` at the front of `out`, which is moved past that record. */
static bool open_record(Room *out, size_t length, Cursor *cursor) {
    size_t size = HEADER + length + FOOTER, head = 2; /* The tag and the size of the features, which take the rest. */
    if (length > out->size || size > out->size) return false;
    while (head <= length && measure_field(length - head) > length) head++;
    if (head > length || measure_field(length - head) != length) return false;
    *cursor = (Cursor){put_head(out->at + HEADER, TAG(1), length - head), out->at + HEADER + length};
    *out = (Room){out->at + size, out->size - size};
    return true;
}

/* Add a cell to the `count` records from `first` on. `dtype` is the source's, as a constant where that is usual.
 * Whole words are stored, each over the end of the one before. The last may reach into the record's footer. */
static inline __attribute__((always_inline)) bool write_cells(const Source *source, Dtype dtype, size_t first,
                                                              size_t count, Cursor *cursors) {
    Span name = source->name;
    const uint8_t *value = source->values.at + first * size_of(dtype);
    uint64_t name_word = 0, after = spell_after_name(source->encoding, 0);
    memcpy(&name_word, name.at, name.size < sizeof name_word ? name.size : sizeof name_word);
    for (Cursor *cursor = cursors; cursor < cursors + count; cursor++, value += size_of(dtype)) {
        uint8_t *at = cursor->at, *end = cursor->end;
        uint64_t number = dtype == FLOAT32 ? load32(value) : load_integer(value, dtype);
        size_t size = dtype == FLOAT32 ? sizeof(float) : measure_varint(number);
        if (CELL_BYTES + name.size + size > (size_t)(end - at)) return false;
        store32(at, spell_before_name(name.size, size));
        store64(at + BEFORE_NAME, name_word);
        if (name.size > sizeof name_word) memcpy(at + BEFORE_NAME, name.at, name.size);
        store64(at + BEFORE_NAME + name.size, after + size * SIZE_AFTER);
        at += CELL_BYTES + name.size;
        if (dtype == FLOAT32) {
            store32(at, (uint32_t)number);
        } else {
            put_integer(at, end, number);
        }
        cursor->at = at + size;
    }
    return true;
}

/* Add one source's entries to the `count` records from `first` on. The source is a copy, which stays in registers. */
static bool write_entries(const Source source, size_t first, size_t count, Cursor *restrict cursors) {
    if (has_cells(&source, first + count)) {
        if (source.dtype == FLOAT32) return write_cells(&source, FLOAT32, first, count, cursors);
        if (source.dtype == INT64) return write_cells(&source, INT64, first, count, cursors);
        return write_cells(&source, source.dtype, first, count, cursors);
    }
    for (size_t i = 0; i < count; i++) {
        Value value;
        if (source.present && !source.present[first + i]) continue;
        if (!measure_value(&source, first + i, &value)) return false;
        size_t size = measure_field(value.entry);
        uint8_t *at = cursors[i].at;
        if (size > (size_t)(cursors[i].end - at) || !write_entry(&source, &value, at, at + size)) return false;
        cursors[i].at += size;
    }
    return true;
}

/* The framed records, which must have the measured lengths and fill `out` exactly.
 * As many as fit into the first cache are written side by side, a source at a time. */
bool write_examples(const Examples *examples, const Index *lengths, Room out) {
    enum { MOST_RECORDS = 64, CACHED_BYTES = 1 << 14 };
    for (size_t first = 0, count; first < examples->count; first += count) {
        Cursor cursors[MOST_RECORDS];
        uint8_t *start = out.at;
        for (count = 0; first + count < examples->count && count < MOST_RECORDS && out.at - start < CACHED_BYTES;
             count++) {
            if (!open_record(&out, (size_t)lengths[first + count], &cursors[count])) return false;
        }
        for (size_t i = 0; i < examples->source_count; i++) {
            if (!write_entries(examples->sources[i], first, count, cursors)) return false;
        }
        for (size_t i = 0; i < count; start = cursors[i++].end + FOOTER) {
            if (cursors[i].at != cursors[i].end) return false;
            seal_frame((Room){start, (size_t)(cursors[i].end + FOOTER - start)});
        }
    }
    return !out.size;
}
