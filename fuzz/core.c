/* A coverage-guided target for the compiled core, for libFuzzer with sanitizers. `make fuzz-core` runs it.
 *
 * An input is parsed as a record as it is. It is also taken for values and a list of edits: the values are encoded,
 * must parse back to themselves, and are parsed once more after the edits. That reaches deep with no seeds.
 * And it is taken for a table, for ranges of a file, and for keys.
 * With -DSTANDALONE it is a program that checks known checksums and random inputs, for a processor with no libFuzzer.
 */
#define _GNU_SOURCE
#undef NDEBUG
#include <assert.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "example.h"

#define TEXT(literal) {(const uint8_t *)literal, sizeof literal - 1}
#define PAD(size) {(const uint8_t *)"\7\7\7\7\7\7\7\7", size}

enum { LARGE = 17000 }; /* Bytes of a value that `read_rows` reads straight into its row. */
static const Target features[] = {
    {TEXT("a"), TEXT(""), INT64_LIST, INT64, .optional = true, .empty_is_gap = true, .pad = PAD(8)},
    {TEXT("float"), TEXT(""), FLOAT_LIST, FLOAT32, .optional = true, .empty_is_gap = true, .pad = PAD(4)},
    {TEXT("narrow_cell"), TEXT(""), INT64_LIST, INT8, .optional = true, .pad = PAD(1)},
    {TEXT("ids"), TEXT(""), INT64_LIST, INT32, .optional = true, .rank = 1, .shape = {-1}, .padded = {40},
     .pad = PAD(4)},
    {TEXT("xy"), TEXT(""), FLOAT_LIST, FLOAT32, .optional = true, .rank = 2, .shape = {-1, 2}, .padded = {20, 3},
     .pad = PAD(4)},
    {TEXT("r"), TEXT("r__shape"), RAW, INT16, .optional = true, .empty_is_gap = true, .rank = 3, .shape = {-1, -1, 2},
     .padded = {3, 4, 2}, .pad = PAD(2)},
    {TEXT("large"), TEXT(""), RAW, UINT8, .optional = true, .empty_is_gap = true, .rank = 1, .shape = {LARGE},
     .padded = {LARGE}, .pad = PAD(1)},
};
enum { FEATURES = COUNT_OF(features), COPIES = 2 };

static uint8_t take_byte(Span *input) {
    if (!input->size) return 0;
    skip(input, 1);
    return input->at[-1];
}

/* Memory of the exact size, so that the sanitizer sees a step beyond it. */
static uint8_t *take_copy(Span *input, size_t size) {
    uint8_t *copy = calloc(size, 1);
    for (size_t i = 0; i < size && input->size; i++) copy[i] = take_byte(input);
    return copy;
}

static void allocate_rows(Target *targets) {
    for (size_t i = 0; i < FEATURES; i++) {
        Target *target = &targets[i];
        *target = features[i];
        target->row_bytes = size_of(target->dtype);
        for (size_t axis = 0; axis < target->rank; axis++) target->row_bytes *= (size_t)target->padded[axis];
        target->values = malloc(COPIES * target->row_bytes);
        target->shapes = malloc(COPIES * target->rank * sizeof(Index));
        target->present = malloc(COPIES);
    }
}

/* The same frame COPIES times, as the names of a second record are guessed from the first. */
static Status parse_rows(Span frame, bool check, Target *targets) {
    allocate_rows(targets);
    int64_t starts[COPIES] = {0, 0}, stops[COPIES] = {(int64_t)frame.size, (int64_t)frame.size};
    Batch batch = {targets, FEATURES, COPIES, .check = check};
    size_t done = 0;
    Status status =
        fill_rows(&(Ranges){.buffers = &frame, .buffer_count = 1, .count = COPIES, .starts = starts, .stops = stops},
                  &batch, &done);
    assert(done == (status == OK ? COPIES : 0));
    for (size_t i = 0; status == OK && i < FEATURES; i++) {
        assert(!memcmp(targets[i].values, targets[i].values + targets[i].row_bytes, targets[i].row_bytes));
    }
    return status;
}

static void free_rows(Target *targets) {
    for (size_t i = 0; i < FEATURES; i++) {
        free(targets[i].values);
        free(targets[i].shapes);
        free(targets[i].present);
    }
}

/* Whether a record is in the usual form. Each list that is found must lie within it. */
static bool parse_lists(Span payload) {
    int64_t starts[COPIES] = {0, 0}, stops[COPIES] = {(int64_t)payload.size, (int64_t)payload.size};
    Found found = {0};
    assert(
        find_lists(&(Ranges){.buffers = &payload, .buffer_count = 1, .count = COPIES, .starts = starts, .stops = stops},
                   &found) == OK);
    size_t count = found.lists.count, size = count * sizeof(Index);
    ListsByName out = {malloc((found.names.list.count + 1) * sizeof(Index)), malloc(size), malloc(size), malloc(size),
                       malloc(count)};
    group_lists(&found, out);
    for (size_t i = 0; i < count; i++) {
        Span list;
        assert(out.rows[i] == (int64_t)(i % COPIES));
        if (out.kinds[i] == BYTES_LIST) {
            assert((size_t)(out.starts[i] + out.sizes[i]) <= found.strings.count);
            continue;
        }
        assert(slice(payload, out.starts[i], out.starts[i] + out.sizes[i], &list));
        size_t integers;
        if (out.kinds[i] != INT64_LIST) continue;
        assert(count_varints(list, &integers));
        uint8_t *values = malloc(integers * sizeof(int64_t));
        Room room = {values, integers * sizeof(int64_t)};
        assert(unpack_integers(list, INT64, &room) == OK && !room.size);
        free(values);
    }
    for (size_t i = 0; i < found.strings.count; i++) {
        String string = ((String *)found.strings.items)[i];
        assert(slice(payload, string.start, string.start + string.size, &(Span){0}));
    }
    bool is_usual = !found.unusual_rows.count;
    free(out.edges), free(out.rows), free(out.starts), free(out.sizes), free(out.kinds);
    free_found(&found);
    return is_usual;
}

/* Both ways of parsing must agree on the form. The payload ends its memory, with no footer to hide a step beyond. */
static void parse_both_ways(Span payload) {
    uint8_t *frame = calloc(HEADER + payload.size + FOOTER, 1),
            *alone = take_copy(&(Span){payload.at, payload.size}, payload.size);
    memcpy(frame + HEADER, alone, payload.size);
    Target targets[FEATURES];
    Status status = parse_rows((Span){frame, HEADER + payload.size + FOOTER}, false, targets);
    assert(parse_lists((Span){alone, payload.size}) == (status != UNUSUAL));
    free_rows(targets);
    free(frame), free(alone);
}

/* Reading a record from a file must succeed just where parsing it in memory does, and give the same rows. */
static void read_both_ways(Span frame) {
    int file = memfd_create("shard", 0);
    char path[32];
    assert(write(file, frame.at, frame.size) == (ssize_t)frame.size);
    Span name = {(uint8_t *)path, (size_t)sprintf(path, "/proc/self/fd/%d", file) + 1};
    Target parsed[FEATURES], read[FEATURES];
    allocate_rows(read);
    int64_t start = 0, stop = (int64_t)frame.size;
    Room room = {calloc(frame.size, 1), frame.size};
    Ranges ranges = {.buffers = &name, .buffer_count = 1, .count = 1, .starts = &start, .stops = &stop};
    bool is_read = read_rows(&ranges, &(Batch){read, FEATURES, COPIES, .check = false}, room);
    assert(is_read == (parse_rows(frame, true, parsed) == OK));
    for (size_t i = 0; is_read && i < FEATURES; i++)
        assert(!memcmp(read[i].values, parsed[i].values, read[i].row_bytes));
    free_rows(parsed), free_rows(read), free(room.at), close(file);
}

static void encode_and_edit(Span input) {
    size_t ids = take_byte(&input) % 41u, points = take_byte(&input) % 21u, cut = take_byte(&input);
    int64_t shape[] = {take_byte(&input) % 4, take_byte(&input) % 5, 2}, edges[] = {0, (int64_t)cut / 2, (int64_t)cut};
    size_t widths[FEATURES] = {1, 1, 1, ids, 2 * points, (size_t)(2 * shape[0] * shape[1]), LARGE};
    uint8_t has_large = take_byte(&input) % 8 == 1;
    Source sources[FEATURES + 2];
    for (size_t i = 0; i < FEATURES; i++) {
        size_t size = widths[i] * size_of(features[i].dtype);
        Span *values = widths[i] == LARGE ? &(Span){input.at, input.size} : &input; /* It leaves the edits. */
        sources[i] = (Source){features[i].name,
                              {take_copy(values, size), size},
                              features[i].encoding,
                              features[i].dtype,
                              .width = widths[i]};
    }
    sources[FEATURES - 1].present = &has_large;
    sources[FEATURES] = (Source){TEXT("r__shape"), {(uint8_t *)shape, sizeof shape}, INT64_LIST, INT64, .width = 3};
    uint8_t *text = calloc(cut, 1);
    sources[FEATURES + 1] =
        (Source){TEXT("text"), {text, cut}, BYTES_LIST, UINT8, .width = 2, .string_count = 2, .string_edges = edges};

    Examples examples = {sources, COUNT_OF(sources), 1};
    int64_t length;
    assert(measure_examples(&examples, &length));
    Room frame = {malloc(HEADER + (size_t)length + FOOTER), HEADER + (size_t)length + FOOTER};
    assert(write_examples(&examples, &length, frame));
    Target targets[FEATURES];
    assert(parse_rows((Span){frame.at, frame.size}, true, targets) == OK);
    for (size_t i = 0; i < FEATURES; i++) {
        if (features[i].rank < 2 && targets[i].present[0])
            assert(!memcmp(targets[i].values, sources[i].values.at, sources[i].values.size));
        assert(targets[i].present[0] == (widths[i] != LARGE || has_large));
        free((void *)sources[i].values.at);
    }
    free_rows(targets);

    while (input.size) {
        size_t place = take_byte(&input);
        size_t page = take_byte(&input);
        place = (place + 256 * (page % 4)) % (size_t)length;
        frame.at[HEADER + (page & 4 ? (size_t)length - 1 - place : place)] = take_byte(&input);
    }
    if (has_large) {
        seal_frame(frame);
        read_both_ways((Span){frame.at, frame.size});
    }
    parse_both_ways(payload_of((Span){frame.at, frame.size}));
    free(frame.at), free(text);
}

/* A table of cells alone, with more records than are written side by side, must parse back to its values. */
static void encode_table(Span input) {
    enum { CELLS = 3, MOST_ROWS = 80 };
    size_t count = 1 + take_byte(&input) % MOST_ROWS, name_size = take_byte(&input) % (LONGEST_CELL_NAME + 3), done = 0;
    uint8_t *name = take_copy(&input, name_size);
    if (name_size) name[0] = '_';
    Source sources[CELLS];
    Target targets[CELLS];
    for (size_t i = 0; i < CELLS; i++) {
        Target *target = &targets[i];
        *target = features[i];
        if (!i) target->name = (Span){name, name_size};
        size_t size = count * (target->row_bytes = size_of(target->dtype));
        target->values = malloc(size);
        sources[i] =
            (Source){target->name, {take_copy(&input, size), size}, target->encoding, target->dtype, .width = 1};
    }
    Examples examples = {sources, CELLS, count};
    int64_t lengths[MOST_ROWS], edges[MOST_ROWS + 1] = {0};
    assert(measure_examples(&examples, lengths));
    for (size_t i = 0; i < count; i++) edges[i + 1] = edges[i] + HEADER + lengths[i] + FOOTER;
    Room shard = {malloc((size_t)edges[count]), (size_t)edges[count]};
    assert(write_examples(&examples, lengths, shard));
    Ranges frames = {&(Span){shard.at, shard.size}, 1, count, .starts = edges, .stops = edges + 1};
    assert(fill_rows(&frames, &(Batch){targets, CELLS, count, .check = true}, &done) == OK);
    for (size_t i = 0; i < CELLS; i++) {
        assert(!memcmp(targets[i].values, sources[i].values.at, sources[i].values.size));
        free(targets[i].values), free((void *)sources[i].values.at);
    }
    free(shard.at), free(name);
}

/* Offsets as a damaged index may have them. Ranges that are read from a file must be those gathered from memory. */
static void copy_ranges(Span input) {
    enum { MOST_RANGES = 200 };
    int64_t starts[MOST_RANGES], stops[MOST_RANGES], at = 0;
    size_t count = take_byte(&input) % MOST_RANGES, total = 0, whole = 0, whole_bytes = 0;
    Span data = input;
    for (size_t i = 0; i < count; i++) {
        starts[i] = at += (int8_t)take_byte(&input) / 8;
        stops[i] = at += (int8_t)take_byte(&input) / 8;
        total += stops[i] > starts[i] ? (size_t)(stops[i] - starts[i]) : 0;
        if (whole == i && slice(data, starts[i], stops[i], &(Span){0})) whole++, whole_bytes = total;
    }
    int file = memfd_create("shard", 0);
    assert(write(file, data.at, data.size) == (ssize_t)data.size);
    Room read = {malloc(total), total}, gathered = {malloc(whole_bytes), whole_bytes};
    assert(read_ranges(file, starts, stops, count, read) >= whole);
    assert(gather(&(Ranges){&data, 1, count, .starts = starts, .stops = stops}, gathered) == (whole == count));
    assert(!memcmp(read.at, gathered.at, whole_bytes));
    free(read.at), free(gathered.at), close(file);
}

/* The first half of some keys are indexed, as words or as strings. A search one by one tells where each belongs. */
static void look_up_keys(Span input) {
    enum { MOST_KEYS = 24, SLOTS = 16 };
    bool are_words = take_byte(&input) % 2;
    size_t count = take_byte(&input) % MOST_KEYS;
    int64_t edges[MOST_KEYS + 1] = {0}, found[MOST_KEYS];
    for (size_t i = 0; i < count; i++) edges[i + 1] = edges[i] + (are_words ? 8 : take_byte(&input) % 20);
    uint8_t *data = take_copy(&input, (size_t)edges[count]);
    Keys all = {{data, (size_t)edges[count]}, are_words ? NULL : edges, count};
    KeyIndex index = {{all.data, all.edges, count / 2}, (uint32_t[SLOTS]){0}, SLOTS, .seed = input.size};
    bool is_indexed = index_keys(&index), are_distinct = true;
    assert(!is_indexed || find_keys(&index, &all, 0, found));
    for (size_t i = 0; i < count; i++) {
        Span key = {data + edges[i], (size_t)(edges[i + 1] - edges[i])};
        size_t place = 0;
        while (place < count / 2 && !are_equal(key, (Span){data + edges[place], edges[place + 1] - edges[place]}))
            place++;
        are_distinct &= i >= count / 2 || place == i;
        assert(!is_indexed || found[i] == (place < count / 2 ? (int64_t)place : -1));
    }
    assert(is_indexed == are_distinct);
    free(data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *instructions;
    if (!instructions) instructions = prepare_crc32c();
    Span input = {data, size};
    assert(crc32c((uint32_t)size, input) == crc32c_by_table((uint32_t)size, input));
    assert(crc32c((uint32_t)size, input) == join_crc32c((uint32_t)size, input, crc32c(0, input)));
    assert(measure_frame(input) <= size);
    has_good_payload(input);
    Dtype dtype = (Dtype)(size % COMPLEX64);
    Moments moments = measure_moments((Elements){data, size / size_of(dtype), (ptrdiff_t)size_of(dtype), dtype});
    assert(moments.finite + moments.nan <= size / size_of(dtype));
    parse_both_ways(input);
    encode_and_edit(input);
    encode_table(input);
    copy_ranges(input);
    look_up_keys(input);
    return 0;
}

#ifdef STANDALONE
int main(void) {
    const char *instructions = prepare_crc32c();
    static uint8_t data[60000];
    assert(crc32c(0, (Span)TEXT("123456789")) == 0xE3069283);
    assert(crc32c(0, (Span){data, 32}) == 0x8A9136AA); /* This and the next are from RFC 3720. */
    for (uint8_t i = 0; i < 32; i++) data[i] = i;
    assert(crc32c(0, (Span){data, 32}) == 0x46DD794E);
    for (size_t round = 0; round < 2000; round++) {
        size_t size = (size_t)rand() % (round % 20 ? 700 : sizeof data - 8);
        for (size_t i = 0; i < size + 8; i++) data[i] = (uint8_t)(rand() >> 8);
        LLVMFuzzerTestOneInput(data + round % 8, size);
    }
    printf("OK, with the CRC instructions: %s\n", instructions);
}
#endif
