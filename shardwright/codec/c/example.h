/* The one parser of a serialized tf.train.Example. It reads the usual form, which lists.py describes, in place.
 *
 * Each `take_` function moves a Span past what it read, or gives false for anything that the usual form does not have.
 * What it accepts, protobuf accepts too and reads in the same way, if the names are UTF-8.
 */
#ifndef SHARDWRIGHT_EXAMPLE_H
#define SHARDWRIGHT_EXAMPLE_H

#include "core.h"

/* The tag of a length-prefixed field: its number, above three bits for that wire type. */
#define TAG(number) ((uint8_t)((number) << 3 | 2))

/* A varint has seven bits of a number in each byte, the lowest first. All but its last byte have the bit MORE. */
enum { MORE = 0x80, DIGIT = 0x7F, LONGEST_VARINT = 10, LONGEST_SIZE = 5 };
#define MORE_IN_EACH 0x8080808080808080u

static inline bool take_varint(Span *rest, size_t longest, uint64_t *value) {
    *value = 0;
    for (size_t i = 0; i < longest && i < rest->size; i++) {
        uint8_t byte = rest->at[i];
        *value |= (uint64_t)(byte & DIGIT) << 7 * i;
        if (byte < MORE) {
            skip(rest, i + 1);
            return true;
        }
    }
    return false;
}

/* Count packed varints, which must all be whole and not too long. */
static inline bool count_varints(Span packed, size_t *count) {
    size_t ends = 0, run = 0; /* The bytes since the last end. */
    for (; packed.size >= 8; skip(&packed, 8)) {
        uint64_t last_bytes = ~load64(packed.at) & MORE_IN_EACH;
        run += last_bytes ? (size_t)__builtin_ctzll(last_bytes) / 8 : 8;
        if (run >= LONGEST_VARINT) return false;
        if (last_bytes) run = (size_t)__builtin_clzll(last_bytes) / 8;
        ends += (last_bytes >> 7) * 0x0101010101010101u >> 56; /* The product's top byte is the sum of all eight. */
    }
    for (; packed.size; skip(&packed, 1)) {
        bool is_last = *packed.at < MORE;
        ends += is_last;
        run = is_last ? 0 : run + 1;
        if (run >= LONGEST_VARINT) return false;
    }
    *count = ends;
    return !run;
}

static inline bool take_field(Span *rest, uint8_t tag, Span *body) {
    if (rest->size < 2 || rest->at[0] != tag) return false;
    uint64_t size = rest->at[1];
    if (__builtin_expect(size < MORE, true)) {
        skip(rest, 2);
    } else {
        skip(rest, 1);
        if (!take_varint(rest, LONGEST_SIZE, &size)) return false;
    }
    if (size > rest->size) return false;
    *body = (Span){rest->at, size};
    skip(rest, size);
    return true;
}

/* The body of a message that is just one field. */
static inline bool open_field(Span message, uint8_t tag, Span *body) {
    return take_field(&message, tag, body) && !message.size;
}

static inline bool open_example(Span record, Span *entries) {
    *entries = record;
    return !record.size || open_field(record, TAG(1), entries);
}

/* A name and its list. `values` are `count` packed numbers, or as many fields that each hold a string. */
typedef struct {
    Span name, values;
    Encoding kind;
    size_t count;
} Entry;

static inline __attribute__((always_inline)) bool take_entry(Span *entries, Entry *entry) {
    Span body, feature, list, string;
    if (!take_field(entries, TAG(1), &body) || !take_field(&body, TAG(1), &entry->name)) return false;
    if (!open_field(body, TAG(2), &feature)) return false;
    entry->kind = NO_LIST;
    entry->values = feature;
    entry->count = 0;
    if (!feature.size) return true;

    unsigned kind = *feature.at >> 3;
    if (kind < BYTES_LIST || kind > INT64_LIST || !open_field(feature, TAG(kind), &list)) return false;
    entry->kind = (Encoding)kind;
    entry->values = list;
    if (kind == BYTES_LIST || !list.size) {
        for (; list.size; entry->count++) {
            if (!take_field(&list, TAG(1), &string)) return false;
        }
        return true;
    }
    if (!open_field(list, TAG(1), &entry->values)) return false;
    if (kind == INT64_LIST) return count_varints(entry->values, &entry->count);
    entry->count = entry->values.size / sizeof(float);
    return entry->values.size % sizeof(float) == 0;
}

/* A *cell* is an entry of one number whose name is so short that each size takes one byte. Its head is then known from
 * the sizes of the name and the number, so it is written or compared as two words, one on each side of the name. */
enum { BEFORE_NAME = 4, AFTER_NAME = 6, CELL_BYTES = BEFORE_NAME + AFTER_NAME, LONGEST_CELL_NAME = 100 };

static inline bool are_cell_numbers(Encoding encoding, Dtype dtype) {
    return encoding == (dtype == FLOAT32 ? FLOAT_LIST : INT64_LIST);
}

/* What each byte of the number adds to those words: 1 to the size of each message that holds it. */
#define SIZE_BEFORE 0x0100u
#define SIZE_AFTER 0x010001000100u

static inline uint32_t spell_before_name(size_t name, size_t number) {
    return (uint32_t)((TAG(1) | (CELL_BYTES - 2 + name) << 8 | TAG(1) << 16 | name << 24) + number * SIZE_BEFORE);
}

static inline uint64_t spell_after_name(Encoding kind, uint64_t number) {
    return (TAG(2) | 4 << 8 | TAG(kind) << 16 | 2 << 24 | (uint64_t)TAG(1) << 32) + number * SIZE_AFTER;
}

static inline bool are_equal(Span first, Span second) {
    if (first.size != second.size) return false;
    size_t size = first.size; /* Names are mostly so short that a call would cost more than the comparison. */
    if (size > 8) return !memcmp(first.at, second.at, size);
    if (size >= 4)
        return load32(first.at) == load32(second.at) && load32(first.at + size - 4) == load32(second.at + size - 4);
    return !size || (first.at[0] == second.at[0] && first.at[size / 2] == second.at[size / 2] &&
                     first.at[size - 1] == second.at[size - 1]);
}

/* Records mostly repeat one sequence of names. So the next is likely the one that followed the latest last time. */
static inline size_t guess_name(const Names *names) {
    return names->list.count ? ((const Name *)names->list.items)[names->latest].successor : NO_NAME;
}

/* The number of a name, or NO_NAME if memory ran out. */
static inline size_t number_name(Names *names, Span text) {
    size_t likely = guess_name(names);
    if (likely != NO_NAME && are_equal(((const Name *)names->list.items)[likely].text, text))
        return names->latest = likely;
    return look_up_name(names, text);
}

#endif
