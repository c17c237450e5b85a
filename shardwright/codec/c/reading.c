/* Large records, from their files. A raw value that fills its row is read straight into it, so that it is copied once.
 * The rest of the record is read to its own places in a room, which then has holes where the parser never looks. */
#include <fcntl.h>
#include <unistd.h>

#include "example.h"

enum { LOOK_BYTES = 512, PLACED_BYTES = 1 << 14, PIECE_BYTES = 1 << 18 };

/* The record at `start` of a file. Its first `done` bytes have been read, and `crc` is that of the payload among them.
 */
typedef struct {
    int file;
    int64_t start;
    Room room;
    size_t done;
    uint32_t crc;
} Loader;

/* Read on to the byte `stop`, into `out`. Each piece is summed while it is in the cache. */
static bool load(Loader *loader, size_t stop, uint8_t *out) {
    while (loader->done < stop) {
        size_t from = loader->done, size = stop - from < PIECE_BYTES ? stop - from : PIECE_BYTES;
        if (!read_range(loader->file, loader->start + (int64_t)from, (Room){out, size})) return false;
        size_t first = from < HEADER ? HEADER : from, last = loader->room.size - FOOTER;
        if (last > from + size) last = from + size;
        if (first < last) loader->crc = crc32c(loader->crc, (Span){out + (first - from), last - first});
        loader->done += size;
        out += size;
    }
    return true;
}

/* Read into the room as far as a look at the field at `field` needs. */
static bool load_look(Loader *loader, const uint8_t *field) {
    size_t stop = (size_t)(field - loader->room.at) + LOOK_BYTES;
    return load(loader, stop < loader->room.size ? stop : loader->room.size, loader->room.at + loader->done);
}

/* The one target that takes an entry's value as it is for a whole row, or NULL. */
static Target *find_place(const Batch *batch, Span entry, Span *value) {
    Span name, feature, list;
    if (entry.size < PLACED_BYTES || !take_field(&entry, TAG(1), &name) || name.size > LOOK_BYTES / 2) return NULL;
    if (!open_field(entry, TAG(2), &feature) || !open_field(feature, TAG(BYTES_LIST), &list)) return NULL;
    if (!open_field(list, TAG(1), value)) return NULL;
    Target *found = NULL;
    for (Target *target = batch->targets; target < batch->targets + batch->target_count; target++) {
        if (!are_equal(target->name, name)) continue;
        if (found) return NULL;
        found = target;
    }
    return found && found->encoding == RAW && found->row_bytes == value->size ? found : NULL;
}

static bool load_record(Loader *loader, const Batch *batch, size_t row) {
    Span frame = {loader->room.at, loader->room.size}, entries, entry, value;
    if (!load_look(loader, frame.at) || !has_good_header(frame) || !open_example(payload_of(frame), &entries))
        return false;
    for (size_t i = 0; i < batch->target_count; i++) batch->targets[i].placed = NULL;
    while (entries.size) {
        if (!load_look(loader, entries.at) || !take_field(&entries, TAG(1), &entry)) return false;
        Target *target = find_place(batch, entry, &value);
        if (!target) continue;
        uint8_t *out = target->values + row * target->row_bytes;
        size_t first = (size_t)(value.at - frame.at), seen = loader->done - first; /* The look went into the value. */
        memcpy(out, value.at, seen);
        if (!load(loader, first + value.size, out + seen)) return false;
        target->placed = value.at;
    }
    return load_look(loader, frame.at + frame.size) && mask_crc(loader->crc) == load32(frame.at + frame.size - FOOTER);
}

/* As `fill_rows`, where each of the buffers is the path of a file, with its NUL. It does not tell why it fails. */
bool read_rows(const Ranges *frames, const Batch *batch, Room room) {
    int file = -1;
    size_t i = 0, opened = SIZE_MAX;
    for (; i < frames->count; i++) {
        size_t source = frames->sources ? (size_t)frames->sources[i] : 0, next = 0;
        Index start = frames->starts[i], stop = frames->stops[i], row = batch->rows ? batch->rows[i] : (Index)i,
              zero = 0;
        if (source >= frames->buffer_count || (size_t)row >= batch->row_count || start < 0 || stop < start) break;
        Index size = stop - start;
        if (size < HEADER + FOOTER || (size_t)size > room.size) break;
        if (source != opened) {
            if (file >= 0) close(file);
            file = open((const char *)frames->buffers[opened = source].at, O_RDONLY | O_CLOEXEC);
        }
        Loader loader = {.file = file, .start = start, .room = {room.at, (size_t)size}};
        if (file < 0 || !load_record(&loader, batch, (size_t)row)) break;

        /* A parser keeps names where they lie, and the room is overwritten. So each record has a parser of its own. */
        Ranges frame = {
            .buffers = &(Span){room.at, room.size}, .buffer_count = 1, .count = 1, .starts = &zero, .stops = &size};
        Batch one = *batch;
        one.rows = &row;
        if (fill_rows(&frame, &one, &next) != OK) break;
    }
    if (file >= 0) close(file);
    return i == frames->count;
}
