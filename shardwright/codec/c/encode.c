/* Columns to framed Examples in the usual form, with the shortest varints, and the entries in the columns' order.
 *
 * Protobuf puts each size before its message, so a list is measured before it is written. A source may be a mapped
 * file that changes in between. Then the write fails, and never leaves its room.
 */
#include "example.h"

static inline size_t measure_varint(uint64_t value) { return (size_t)(70 - __builtin_clzll(value | 1)) / 7; }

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
    bool are_numbers = source->encoding == INT64_LIST || (source->encoding == FLOAT_LIST && source->dtype == FLOAT32);
    return are_numbers && !source->edges && !source->present && source->width == 1 &&
           source->name.size <= LONGEST_CELL_NAME && source->values.size >= count * size_of(source->dtype);
}

static inline size_t measure_cell_value(const Source *source, size_t row, uint64_t *integer) {
    if (source->encoding == FLOAT_LIST) return sizeof(float);
    return measure_varint(*integer = load_integer(source->values.at + row * size_of(source->dtype), source->dtype));
}

static inline uint8_t *put_cell(const Source *source, size_t row, uint8_t *at, const uint8_t *end) {
    uint64_t integer = 0;
    size_t size = measure_cell_value(source, row, &integer), name = source->name.size;
    if (CELL_BYTES + name + size > (size_t)(end - at)) return NULL;
    uint32_t before = spell_before_name(name, size);
    uint64_t after = spell_after_name(source->encoding, size);
    memcpy(at, &before, BEFORE_NAME);
    memcpy(put_bytes(at + BEFORE_NAME, source->name), &after, AFTER_NAME);
    at += CELL_BYTES + name;
    if (source->encoding == INT64_LIST) return put_integer(at, end, integer);
    memcpy(at, source->values.at + row * sizeof(float), sizeof(float));
    return at + sizeof(float);
}

/* The length of each Example. False if the edges lie outside the values. */
bool measure_examples(const Examples *examples, Index *lengths) {
    for (size_t row = 0; row < examples->count; row++) lengths[row] = 0;
    for (size_t i = 0; i < examples->source_count; i++) {
        const Source source = examples->sources[i];
        if (has_cells(&source, examples->count)) {
            for (size_t row = 0, count = examples->count; row < count; row++) {
                lengths[row] +=
                    (int64_t)(CELL_BYTES + source.name.size + measure_cell_value(&source, row, &(uint64_t){0}));
            }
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

static bool write_example(const Examples *examples, size_t row, uint8_t *at, size_t length) {
    const uint8_t *end = at + length;
    size_t head = 2; /* The tag and the size of the features, which take up the rest. */
    while (head <= length && measure_field(length - head) > length) head++;
    if (head > length || measure_field(length - head) != length) return false;
    at = put_head(at, TAG(1), length - head);
    for (size_t i = 0; i < examples->source_count; i++) {
        const Source *source = &examples->sources[i];
        Value value;
        if (has_cells(source, examples->count)) {
            if (!(at = put_cell(source, row, at, end))) return false;
            continue;
        }
        if (source->present && !source->present[row]) continue;
        if (!measure_value(source, row, &value)) return false;
        size_t size = measure_field(value.entry);
        if (size > (size_t)(end - at) || !write_entry(source, &value, at, at + size)) return false;
        at += size;
    }
    return at == end;
}

/* The framed records, which must have the measured lengths and fill `out` exactly. */
bool write_examples(const Examples *examples, const Index *lengths, Room out) {
    for (size_t row = 0; row < examples->count; row++) {
        size_t length = (size_t)lengths[row], size = HEADER + length + FOOTER;
        if (length > out.size || size > out.size || !write_example(examples, row, out.at + HEADER, length))
            return false;
        seal_frame((Room){out.at, size});
        out.at += size;
        out.size -= size;
    }
    return !out.size;
}
