/* Examples to the rows of arrays. This only tells that a record does not fit; decoder.py says why. */
#include "example.h"

/* The next packed integer. In a long list it is read as one word, because a branch on its size cannot be predicted. */
static inline bool take_integer(Span *packed, uint64_t *value) {
    uint64_t word = packed->size >= 8 ? load64(packed->at) : MORE_IN_EACH, last_bytes = ~word & MORE_IN_EACH;
    if (!last_bytes) return take_varint(packed, LONGEST_VARINT, value);
    word &= (last_bytes ^ (last_bytes - 1)) & ~MORE_IN_EACH;
    /* Each step moves every second group of digits down, onto its neighbour. */
    word = (word & 0x007F007F007F007Fu) | (word & 0x7F007F007F007F00u) >> 1;
    word = (word & 0x00003FFF00003FFFu) | (word & 0x3FFF00003FFF0000u) >> 2;
    *value = (word & 0x000000000FFFFFFFu) | (word & 0x0FFFFFFF00000000u) >> 4;
    skip(packed, (size_t)__builtin_ctzll(last_bytes) / 8 + 1);
    return true;
}

#define TAKE_INTEGERS(type)                                      \
    for (size_t i = 0; i < count; i++) {                         \
        uint64_t wide;                                           \
        if (!take_integer(packed, &wide)) return false;          \
        type narrow = (type)wide;                                \
        if ((int64_t)narrow != (int64_t)wide) return false;      \
        memcpy(out + i * sizeof narrow, &narrow, sizeof narrow); \
    }                                                            \
    return true

/* False if there are too few, or one does not fit the dtype. */
static inline bool take_integers(Span *packed, Dtype dtype, size_t count, uint8_t *out) {
    switch (dtype) {
    case BOOL: TAKE_INTEGERS(bool);
    case INT8: TAKE_INTEGERS(int8_t);
    case INT16: TAKE_INTEGERS(int16_t);
    case INT32: TAKE_INTEGERS(int32_t);
    case UINT8: TAKE_INTEGERS(uint8_t);
    case UINT16: TAKE_INTEGERS(uint16_t);
    case UINT32: TAKE_INTEGERS(uint32_t);
    case INT64:
    case TIME: TAKE_INTEGERS(int64_t);
    default: return false;
    }
}

/* All the packed integers, to the start of `out`, which is moved past them. */
Status unpack_integers(Span packed, Dtype dtype, Room *out) {
    size_t count;
    if (!count_varints(packed, &count)) return UNUSUAL;
    size_t size = count * size_of(dtype);
    if (size > out->size || !take_integers(&packed, dtype, count, out->at)) return MISFIT;
    out->at += size;
    out->size -= size;
    return OK;
}

/* The next `count` elements of a value, to `out`. */
static inline bool take_elements(const Target *target, Span *values, size_t count, uint8_t *out) {
    if (target->encoding == INT64_LIST) return take_integers(values, target->dtype, count, out);
    size_t size = count * size_of(target->dtype);
    if (size > values->size) return false;
    memcpy(out, values->at, size);
    skip(values, size);
    return true;
}

/* Fill `size` bytes with the padding, by doubling what is there. */
static void pad(const Target *target, uint8_t *out, size_t size) {
    if (!size) return;
    memcpy(out, target->pad.at, target->pad.size);
    for (size_t done = target->pad.size; done < size; done *= 2)
        memcpy(out + done, out, done < size - done ? done : size - done);
}

/* The part of a row that starts at `axis`, and has `size` bytes: the value in its first corner, and padding around. */
static bool take_padded(const Target *target, const int64_t *shape, size_t axis, Span *values, uint8_t *out,
                        size_t size) {
    if (!size) return true;
    size_t step = size / (size_t)target->padded[axis], count = (size_t)shape[axis], later = axis + 1;
    pad(target, out + count * step, size - count * step);
    if (!memcmp(shape + later, target->padded + later, (target->rank - later) * sizeof *shape)) {
        return take_elements(target, values, count * step / size_of(target->dtype), out);
    }
    for (size_t i = 0; i < count; i++) {
        if (!take_padded(target, shape, later, values, out + i * step, step)) return false;
    }
    return true;
}

/* The shape of a value of `count` elements: the one that is stored beside it, or else the one that they imply. */
static bool find_shape(const Target *target, size_t count, const Entry *stored, int64_t *shape) {
    if (target->shape_name.size) {
        if (!stored || stored->kind != INT64_LIST || stored->count != target->rank) return false;
        Span sizes = stored->values;
        if (!take_integers(&sizes, INT64, target->rank, (uint8_t *)shape)) return false;
    } else {
        size_t fixed = 1;
        for (size_t axis = 0; axis < target->rank; axis++)
            fixed *= target->shape[axis] < 0 ? 1 : (size_t)target->shape[axis];
        for (size_t axis = 0; axis < target->rank; axis++) {
            shape[axis] = target->shape[axis] < 0 ? (int64_t)(count / (fixed ? fixed : 1)) : target->shape[axis];
        }
    }
    size_t product = 1; /* It is at most a row's elements. */
    for (size_t axis = 0; axis < target->rank; axis++) {
        if (shape[axis] < 0 || shape[axis] > target->padded[axis]) return false;
        if (target->shape[axis] >= 0 && shape[axis] != target->shape[axis]) return false;
        product *= (size_t)shape[axis];
    }
    return product == count;
}

/* `entry` and `stored_shape` are NULL where the record has no such name. */
static inline bool fill_row(const Target *target, const Entry *entry, const Entry *stored_shape, size_t row) {
    uint8_t *out = target->values + row * target->row_bytes;
    bool is_gap = !entry || entry->kind == NO_LIST || (!entry->count && target->empty_is_gap);
    if (target->present) target->present[row] = !is_gap;
    if (is_gap) {
        for (size_t axis = 0; target->shapes && axis < target->rank; axis++)
            target->shapes[row * target->rank + axis] = 0;
        pad(target, out, target->row_bytes);
        return target->optional;
    }

    Span values = entry->values;
    size_t count = entry->count;
    if (target->encoding == RAW) {
        if (entry->kind != BYTES_LIST || !open_field(entry->values, TAG(1), &values)) return false;
        if (values.size % size_of(target->dtype)) return false;
        count = values.size / size_of(target->dtype);
    } else if (entry->kind != target->encoding) {
        return false;
    }

    int64_t shape[MOST_AXES];
    if (!find_shape(target, count, stored_shape, shape)) return false;
    if (!target->rank) return take_elements(target, &values, 1, out);
    for (size_t axis = 0; target->shapes && axis < target->rank; axis++)
        target->shapes[row * target->rank + axis] = shape[axis];
    return values.at == target->placed || take_padded(target, shape, 0, &values, out, target->row_bytes);
}

static bool has_cells(const Target *target) {
    return are_cell_numbers(target->encoding, target->dtype) && !target->rank && !target->shape_name.size &&
           target->name.size <= LONGEST_CELL_NAME;
}

/* All that it takes to read a cell of one target. The words are those around the name, but for the number's size. */
typedef struct {
    Span name;
    uint32_t before;
    Dtype dtype;
    uint64_t after;
    uint8_t *values, *present;
} Cell;

static Cell describe_cell(const Target *target) {
    return (Cell){target->name,   spell_before_name(target->name.size, 0),
                  target->dtype,  spell_after_name(target->encoding, 0),
                  target->values, target->present};
}

/* If the next entry is such a cell, and fits, put it into its row. Most of a table's entries are that. */
static inline bool take_cell(Span *entries, const Cell *cell, size_t row) {
    size_t head = CELL_BYTES + cell->name.size;
    if (entries->size <= head) return false;
    uint64_t after = load64(entries->at + head - 8) >> 8 * (8 - AFTER_NAME);
    size_t size = cell->dtype == FLOAT32 ? sizeof(float) : entries->at[head - 1];
    if (size > LONGEST_VARINT || size > entries->size - head) return false;
    if (load32(entries->at) != cell->before + size * SIZE_BEFORE || after != cell->after + size * SIZE_AFTER)
        return false;
    if (!are_equal((Span){entries->at + BEFORE_NAME, cell->name.size}, cell->name)) return false;
    Span rest = {entries->at + head, entries->size - head};
    if (cell->dtype == FLOAT32) {
        memcpy(cell->values + row * sizeof(float), rest.at, sizeof(float));
    } else {
        if (!take_integers(&rest, cell->dtype, 1, cell->values + row * size_of(cell->dtype))) return false;
        if (rest.size + size + head != entries->size) return false;
    }
    if (cell->present) cell->present[row] = true;
    skip(entries, head + size);
    return true;
}

/* The targets' names have the first numbers, and each has a slot for the latest entry of that name.
 * `record` is the one that had that entry. If it was a cell, it is in its row already. */
typedef struct {
    Cell cell; /* It has no `values` unless one target alone has this name, and `has_cells`. */
    size_t record;
    bool is_in_row, is_used;
    Entry entry;
} Slot;
typedef struct {
    size_t of_values, of_shape;
} Numbers;
typedef struct {
    Names names;
    Numbers *numbers;
    Slot *slots;
    size_t slot_count;
} Parser;

static bool prepare_parser(Parser *parser, const Batch *batch) {
    parser->numbers = calloc(batch->target_count + 1, sizeof(Numbers));
    parser->slots = calloc(2 * batch->target_count + 1, sizeof(Slot));
    if (!parser->numbers || !parser->slots) return false;
    for (size_t i = 0; i < batch->target_count; i++) {
        const Target *target = &batch->targets[i];
        Numbers *own = &parser->numbers[i];
        own->of_values = own->of_shape = look_up_name(&parser->names, target->name);
        if (target->shape_name.size) own->of_shape = look_up_name(&parser->names, target->shape_name);
        if (own->of_values == NO_NAME || own->of_shape == NO_NAME) return false;
        Slot *slot = &parser->slots[own->of_values];
        bool is_alone = !slot->is_used;
        *slot = (Slot){.is_used = true};
        if (is_alone && has_cells(target)) slot->cell = describe_cell(target);
        if (target->shape_name.size) parser->slots[own->of_shape] = (Slot){.is_used = true};
    }
    parser->slot_count = parser->names.list.count;
    return true;
}

static inline const Entry *get_entry(const Parser *parser, size_t name, size_t record) {
    return parser->slots[name].record == record ? &parser->slots[name].entry : NULL;
}

/* Take cells for as long as they come as they did last time, and count the targets that had none in this record yet.
 * It works on copies, which the compiler can keep in registers while rows are written. */
static __attribute__((noinline)) size_t take_cells(Parser *parser, Span *entries, size_t record, size_t row) {
    const Name *names = parser->names.list.items;
    Slot *slots = parser->slots;
    Span rest = *entries;
    size_t latest = parser->names.latest, slot_count = parser->slot_count, filled = 0;
    for (size_t likely; (likely = names[latest].successor) < slot_count; latest = likely) {
        Slot *slot = &slots[likely];
        if (!slot->cell.values || !take_cell(&rest, &slot->cell, row)) break;
        filled += slot->record != record;
        slot->record = record;
        slot->is_in_row = true;
    }
    parser->names.latest = latest;
    *entries = rest;
    return filled;
}

/* `record` tells this record's entries from earlier ones, and is never 0. */
static Status parse_record(Parser *parser, const Batch *batch, Span payload, size_t record, size_t row) {
    Span entries;
    if (!open_example(payload, &entries)) return UNUSUAL;
    if (take_cells(parser, &entries, record, row) == batch->target_count && !entries.size) return OK;
    for (; entries.size; take_cells(parser, &entries, record, row)) {
        Entry entry;
        if (!take_entry(&entries, &entry)) return UNUSUAL;
        size_t name = number_name(&parser->names, entry.name);
        if (name == NO_NAME) return NO_MEMORY;
        if (name < parser->slot_count) {
            Slot *slot = &parser->slots[name];
            slot->entry = entry;
            slot->record = record;
            slot->is_in_row = false;
        } else if (batch->refuse_other_names) {
            return MISFIT;
        }
    }
    for (size_t i = 0; i < batch->target_count; i++) {
        const Slot *slot = &parser->slots[parser->numbers[i].of_values];
        if (slot->is_in_row && slot->record == record) continue;
        const Entry *entry = get_entry(parser, parser->numbers[i].of_values, record);
        const Entry *stored_shape = get_entry(parser, parser->numbers[i].of_shape, record);
        if (!fill_row(&batch->targets[i], entry, stored_shape, row)) return MISFIT;
    }
    return OK;
}

static Status read_frame(Parser *parser, const Ranges *frames, const Batch *batch, size_t i) {
    Span frame;
    size_t row = batch->rows ? (size_t)batch->rows[i] : i;
    if (!get_range(frames, i, &frame) || frame.size < HEADER + FOOTER || row >= batch->row_count) return BAD_PLACE;
    prefetch_range(frames, i, 0);
    if (batch->check && !has_good_header(frame)) return BAD_PLACE;
    if (batch->check && !has_good_payload(frame)) return BAD_CHECKSUM;
    prefetch_range(frames, i, 1);
    return batch->target_count ? parse_record(parser, batch, payload_of(frame), i + 1, row) : OK;
}

/* Parse the records from `*next` on into their rows. On a failure, `*next` is the record that failed. */
Status fill_rows(const Ranges *frames, const Batch *batch, size_t *next) {
    Parser parser = {.names.seed = batch->seed};
    Status status = prepare_parser(&parser, batch) ? OK : NO_MEMORY;
    while (status == OK && *next < frames->count) {
        status = read_frame(&parser, frames, batch, *next);
        *next += status == OK;
    }
    free_names(&parser.names);
    free(parser.numbers);
    free(parser.slots);
    return status;
}
