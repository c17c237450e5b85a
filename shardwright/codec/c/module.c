/* The core's functions as Python sees them; core.pyi says what each does.
 *
 * Each takes hold of its arguments' memory, checks that their sizes agree, and releases the GIL for the work. Arguments
 * that disagree are a ValueError. What is wrong with a record is a result, which the caller puts into words.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "example.h"

static uint64_t hash_seed;

/* What a call holds until it returns: a buffer of an argument, or memory of its own. */
typedef struct Held {
    struct Held *next;
    Py_buffer view;
    max_align_t memory[];
} Held;
typedef Held **Call;

static Held *hold(Call call, size_t memory) {
    Held *held = PyMem_Calloc(1, sizeof(Held) + memory);
    if (!held) return (Held *)PyErr_NoMemory();
    held->next = *call;
    return *call = held;
}

static void *allocate(Call call, size_t count, size_t size) {
    Held *held = hold(call, count * size);
    return held ? held->memory : NULL;
}

static PyObject *run(PyObject *(*function)(Call, PyObject *), PyObject *arguments) {
    Held *held = NULL;
    PyObject *result = function(&held, arguments);
    while (held) {
        Held *next = held->next;
        PyBuffer_Release(&held->view);
        PyMem_Free(held);
        held = next;
    }
    return result;
}

static bool require(bool holds, const char *message) {
    if (!holds) PyErr_SetString(PyExc_ValueError, message);
    return holds;
}

static Py_buffer *hold_view(Call call, PyObject *object, int flags) {
    Held *held = hold(call, 0);
    return held && PyObject_GetBuffer(object, &held->view, flags) == 0 ? &held->view : NULL;
}

static bool hold_span(Call call, PyObject *object, Span *span) {
    Py_buffer *view = hold_view(call, object, PyBUF_SIMPLE);
    if (view) *span = (Span){view->len ? view->buf : (const void *)"", (size_t)view->len};
    return view;
}

static bool hold_room(Call call, PyObject *object, Room *room) {
    Py_buffer *view = hold_view(call, object, PyBUF_WRITABLE);
    if (view) *room = (Room){view->len ? view->buf : (void *)view, (size_t)view->len};
    return view;
}

#define ANY_COUNT SIZE_MAX

/* An array of `*count` items of some size. If that is ANY_COUNT, the array sets it. */
static void *hold_array(Call call, PyObject *object, int flags, size_t item_size, size_t *count) {
    Py_buffer *view = hold_view(call, object, flags | PyBUF_ND);
    if (!view || !require((size_t)view->itemsize == item_size, "an array has the wrong dtype")) return NULL;
    if (*count == ANY_COUNT) *count = (size_t)view->len / item_size;
    if (!require((size_t)view->len / item_size == *count, "an array has the wrong length")) return NULL;
    return view->len ? view->buf : view;
}

/* As `hold_array`, but None gives NULL too, so the caller asks whether an error is set. */
static void *hold_optional(Call call, PyObject *object, int flags, size_t item_size, size_t count) {
    return object == Py_None || PyErr_Occurred() ? NULL : hold_array(call, object, flags, item_size, &count);
}

/* A converter for "O&", from the tuple (buffers, sources, starts, stops). */
typedef struct {
    Call call;
    Ranges ranges;
} HeldRanges;

static int hold_ranges(PyObject *tuple, HeldRanges *held) {
    PyObject *buffers, *sources, *starts, *stops;
    if (!PyArg_ParseTuple(tuple, "O!OOO", &PyTuple_Type, &buffers, &sources, &starts, &stops)) return false;
    Ranges *ranges = &held->ranges;
    *ranges = (Ranges){.buffer_count = (size_t)PyTuple_Size(buffers), .count = ANY_COUNT};
    Span *spans = allocate(held->call, ranges->buffer_count, sizeof(Span));
    if (!(ranges->buffers = spans)) return false;
    for (size_t i = 0; i < ranges->buffer_count; i++) {
        if (!hold_span(held->call, PyTuple_GetItem(buffers, (Py_ssize_t)i), &spans[i])) return false;
    }
    if (!(ranges->starts = hold_array(held->call, starts, PyBUF_SIMPLE, sizeof(Index), &ranges->count))) return false;
    if (!(ranges->stops = hold_array(held->call, stops, PyBUF_SIMPLE, sizeof(Index), &ranges->count))) return false;
    ranges->sources = hold_optional(held->call, sources, PyBUF_SIMPLE, sizeof(Index), ranges->count);
    return !PyErr_Occurred();
}

/* Converters for "O&", from the names that a schema has. */
static int find_name(PyObject *object, const char *const *names, int count) {
    const char *name = PyUnicode_AsUTF8AndSize(object, NULL);
    if (!name) return -1;
    for (int i = 0; i < count; i++) {
        if (!strcmp(name, names[i])) return i;
    }
    PyErr_Format(PyExc_ValueError, "the core has no %R", object);
    return -1;
}

static int parse_dtype(PyObject *object, Dtype *dtype) {
    static const char *const names[] = {
        "bool",   "int8", "int16",   "int32",    "int64",   "uint8",   "uint16",    "uint32",
        "uint64", "time", "float16", "bfloat16", "float32", "float64", "complex64", "complex128",
    };
    int found = find_name(object, names, COUNT_OF(names));
    if (found >= 0) *dtype = (Dtype)found;
    return found >= 0;
}

static int parse_encoding(PyObject *object, Encoding *encoding) {
    static const char *const names[] = {"bytes_list", "float_list", "int64_list", "raw"};
    int found = find_name(object, names, COUNT_OF(names));
    if (found >= 0) *encoding = (Encoding)(BYTES_LIST + found);
    return found >= 0;
}

/* A converter for "O&". The text belongs to the argument, which outlives the call. */
static int parse_text(PyObject *object, Span *text) {
    Py_ssize_t size = 0;
    const char *at = PyUnicode_AsUTF8AndSize(object, &size);
    *text = (Span){(const uint8_t *)at, (size_t)size};
    return at != NULL;
}

#define WITHOUT_GIL(...)   \
    Py_BEGIN_ALLOW_THREADS \
    __VA_ARGS__;           \
    Py_END_ALLOW_THREADS

static PyObject *copy_to_bytes(const Vector *vector, size_t item_size) {
    return PyBytes_FromStringAndSize(vector->items, (Py_ssize_t)(vector->count * item_size));
}

/* Checksums and framing. */

enum { SHORT_WORK = 1 << 15 }; /* Bytes that take less time than a wait for the GIL may. */

static PyObject *compute_crc(Call call, PyObject *arguments, uint32_t (*function)(uint32_t, Span)) {
    PyObject *object;
    unsigned int crc = 0;
    Span data;
    if (!PyArg_ParseTuple(arguments, "O|I", &object, &crc) || !hold_span(call, object, &data)) return NULL;
    if (data.size < SHORT_WORK) {
        crc = function(crc, data);
    } else {
        WITHOUT_GIL(crc = function(crc, data))
    }
    return PyLong_FromUnsignedLong(crc);
}

static PyObject *py_crc32c(Call call, PyObject *arguments) { return compute_crc(call, arguments, crc32c); }

static PyObject *py_crc32c_by_table(Call call, PyObject *arguments) {
    return compute_crc(call, arguments, crc32c_by_table);
}

static PyObject *py_crc32c_of_ranges(Call call, PyObject *arguments) {
    HeldRanges held = {.call = call};
    PyObject *object;
    if (!PyArg_ParseTuple(arguments, "O&O", hold_ranges, &held, &object)) return NULL;
    Index *out = hold_array(call, object, PyBUF_WRITABLE, sizeof(Index), &held.ranges.count);
    if (!out) return NULL;
    size_t i = 0;
    Span range;
    WITHOUT_GIL(for (; i < held.ranges.count && get_range(&held.ranges, i, &range); i++) out[i] = crc32c(0, range))
    return require(i == held.ranges.count, "the ranges do not fit their buffers") ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_add_frames_to_crc(Call call, PyObject *arguments) {
    HeldRanges frames = {.call = call};
    unsigned int crc;
    if (!PyArg_ParseTuple(arguments, "O&I", hold_ranges, &frames, &crc)) return NULL;
    size_t i = 0;
    Py_BEGIN_ALLOW_THREADS
    for (Span frame; i < frames.ranges.count && get_range(&frames.ranges, i, &frame) && frame.size >= HEADER + FOOTER;
         i++) {
        crc = add_frame_to_crc(crc, frame);
    }
    Py_END_ALLOW_THREADS
    return require(i == frames.ranges.count, "the ranges do not fit their buffers") ? PyLong_FromUnsignedLong(crc)
                                                                                    : NULL;
}

static PyObject *py_find_frames(Call call, PyObject *arguments) {
    PyObject *object;
    Span data;
    if (!PyArg_ParseTuple(arguments, "O", &object) || !hold_span(call, object, &data)) return NULL;
    Vector offsets = {0};
    size_t *added, done = 0;
    Py_BEGIN_ALLOW_THREADS
    while ((added = append(&offsets, sizeof *added))) {
        *added = done;
        done += measure_frame((Span){data.at + done, data.size - done});
        if (done == *added) break;
    }
    Py_END_ALLOW_THREADS
    PyObject *result = added ? copy_to_bytes(&offsets, sizeof *added) : PyErr_NoMemory();
    free(offsets.items);
    return result;
}

static PyObject *check_frames(Call call, PyObject *arguments, bool (*is_good)(Span)) {
    HeldRanges frames = {.call = call};
    PyObject *object;
    if (!PyArg_ParseTuple(arguments, "O&O", hold_ranges, &frames, &object)) return NULL;
    uint8_t *out = hold_array(call, object, PyBUF_WRITABLE, 1, &frames.ranges.count);
    if (!out) return NULL;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; i < frames.ranges.count; i++) {
        Span frame;
        out[i] = !get_range(&frames.ranges, i, &frame) || !is_good(frame);
    }
    Py_END_ALLOW_THREADS
    Py_RETURN_NONE;
}

static PyObject *py_mark_bad_headers(Call call, PyObject *arguments) {
    return check_frames(call, arguments, has_good_header);
}

static PyObject *py_mark_bad_payloads(Call call, PyObject *arguments) {
    return check_frames(call, arguments, has_good_payload);
}

static PyObject *py_gather(Call call, PyObject *arguments) {
    HeldRanges held = {.call = call};
    PyObject *object;
    Room out;
    bool fits;
    if (!PyArg_ParseTuple(arguments, "O&O", hold_ranges, &held, &object) || !hold_room(call, object, &out)) return NULL;
    WITHOUT_GIL(fits = gather(&held.ranges, out))
    return require(fits, "the ranges do not fit their buffers") ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_read_ranges(Call call, PyObject *arguments) {
    PyObject *firsts, *lasts, *object;
    int file;
    Room out;
    size_t count = ANY_COUNT;
    if (!PyArg_ParseTuple(arguments, "iOOO", &file, &firsts, &lasts, &object)) return NULL;
    const Index *starts = hold_array(call, firsts, PyBUF_SIMPLE, sizeof(Index), &count);
    const Index *stops = starts ? hold_array(call, lasts, PyBUF_SIMPLE, sizeof(Index), &count) : NULL;
    if (!stops || !hold_room(call, object, &out)) return NULL;
    WITHOUT_GIL(count = read_ranges(file, starts, stops, count, out))
    return PyLong_FromSize_t(count);
}

/* Lists, with no schema. */

static PyObject *list_names(const Names *names) {
    PyObject *list = PyList_New((Py_ssize_t)names->list.count);
    for (size_t i = 0; list && i < names->list.count; i++) {
        Span text = ((const Name *)names->list.items)[i].text;
        PyObject *name = PyBytes_FromStringAndSize((const char *)text.at, (Py_ssize_t)text.size);
        if (!name || PyList_SetItem(list, (Py_ssize_t)i, name) < 0) Py_CLEAR(list);
    }
    return list;
}

static PyObject *export_lists(const Found *found) {
    size_t count = found->lists.count, edge_count = found->names.list.count + 1;
    PyObject *table = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)((edge_count + 3 * count) * sizeof(Index) + count));
    if (!table) return NULL;
    Index *edges = (Index *)PyBytes_AsString(table), *rows = edges + edge_count;
    ListsByName out = {edges, rows, rows + count, rows + 2 * count, (uint8_t *)(rows + 3 * count)};
    WITHOUT_GIL(group_lists(found, out))
    PyObject *names = list_names(&found->names);
    PyObject *strings = names ? copy_to_bytes(&found->strings, sizeof(String)) : NULL;
    PyObject *unusual = strings ? copy_to_bytes(&found->unusual_rows, sizeof(size_t)) : NULL;
    return Py_BuildValue("NNNN", names, table, strings, unusual);
}

static PyObject *py_find_lists(Call call, PyObject *arguments) {
    HeldRanges payloads = {.call = call};
    if (!PyArg_ParseTuple(arguments, "O&", hold_ranges, &payloads)) return NULL;
    if (!require(payloads.ranges.buffer_count == 1, "the records must be in one buffer")) return NULL;
    Found found = {.names.seed = hash_seed};
    Status status;
    WITHOUT_GIL(status = find_lists(&payloads.ranges, &found))
    PyObject *result = NULL;
    if (status == NO_MEMORY) {
        PyErr_NoMemory();
    } else if (require(status == OK, "the ranges do not fit their buffer")) {
        result = export_lists(&found);
    }
    free_found(&found);
    return result;
}

/* An entry's strings, or its packed numbers, as slices of the record. */
static PyObject *list_parts(PyObject *record, const uint8_t *base, Entry entry) {
    PyObject *parts = PyList_New(0);
    while (parts && entry.values.size) {
        Span part = entry.values;
        if (entry.kind != BYTES_LIST || !take_field(&entry.values, TAG(1), &part)) entry.values.size = 0;
        PyObject *view = PySequence_GetSlice(record, part.at - base, part.at + part.size - base);
        if (!view || PyList_Append(parts, view) < 0) Py_CLEAR(parts);
        Py_XDECREF(view);
    }
    return parts;
}

static PyObject *py_split_record(Call call, PyObject *arguments) {
    PyObject *record;
    Span data, entries;
    if (!PyArg_ParseTuple(arguments, "O!", &PyMemoryView_Type, &record) || !hold_span(call, record, &data)) return NULL;
    if (!open_example(data, &entries)) Py_RETURN_NONE;
    PyObject *lists = PyDict_New();
    while (lists && entries.size) {
        Entry entry;
        if (!take_entry(&entries, &entry)) {
            Py_DECREF(lists);
            Py_RETURN_NONE;
        }
        PyObject *name = PyUnicode_DecodeUTF8((const char *)entry.name.at, (Py_ssize_t)entry.name.size, NULL);
        PyObject *list = name ? Py_BuildValue("iN", (int)entry.kind, list_parts(record, data.at, entry)) : NULL;
        if (!list || PyDict_SetItem(lists, name, list) < 0) Py_CLEAR(lists);
        Py_XDECREF(name);
        Py_XDECREF(list);
    }
    return lists;
}

static PyObject *py_unpack_integer(Call call, PyObject *arguments) {
    PyObject *object;
    Span packed;
    uint64_t value;
    if (!PyArg_ParseTuple(arguments, "O", &object) || !hold_span(call, object, &packed)) return NULL;
    if (!require(take_varint(&packed, LONGEST_VARINT, &value) && !packed.size, "this is not one varint")) return NULL;
    return PyLong_FromLongLong((int64_t)value);
}

static PyObject *py_count_integers(Call call, PyObject *arguments) {
    HeldRanges lists = {.call = call};
    PyObject *object;
    if (!PyArg_ParseTuple(arguments, "O&O", hold_ranges, &lists, &object)) return NULL;
    Index *counts = hold_array(call, object, PyBUF_WRITABLE, sizeof(Index), &lists.ranges.count);
    if (!counts) return NULL;
    bool are_whole = true;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0, count = 0; are_whole && i < lists.ranges.count; i++) {
        Span packed;
        are_whole = get_range(&lists.ranges, i, &packed) && count_varints(packed, &count);
        counts[i] = (int64_t)count;
    }
    Py_END_ALLOW_THREADS
    return require(are_whole, "a number is cut off, or has more than 10 bytes") ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_unpack_integers(Call call, PyObject *arguments) {
    HeldRanges lists = {.call = call};
    PyObject *object;
    Dtype dtype;
    Room out;
    if (!PyArg_ParseTuple(arguments, "O&O&O", hold_ranges, &lists, parse_dtype, &dtype, &object)) return NULL;
    if (!hold_room(call, object, &out)) return NULL;
    bool fit = true;
    Py_BEGIN_ALLOW_THREADS
    for (size_t i = 0; fit && i < lists.ranges.count; i++) {
        Span packed;
        fit = get_range(&lists.ranges, i, &packed) && unpack_integers(packed, dtype, &out) == OK;
    }
    Py_END_ALLOW_THREADS
    return PyBool_FromLong(fit && !out.size);
}

/* Examples to rows. */

/* The first target sets `*row_count`. */
static bool hold_target(Call call, PyObject *tuple, Target *target, size_t *row_count) {
    PyObject *shape, *pad, *values, *shapes, *present;
    int optional, empty_is_gap;
    if (!PyArg_ParseTuple(tuple, "O&O&O&O&O!ppOOOO", parse_text, &target->name, parse_text, &target->shape_name,
                          parse_encoding, &target->encoding, parse_dtype, &target->dtype, &PyTuple_Type, &shape,
                          &optional, &empty_is_gap, &pad, &values, &shapes, &present))
        return false;
    target->optional = optional;
    target->empty_is_gap = empty_is_gap;
    target->rank = (size_t)PyTuple_Size(shape);
    target->row_bytes = size_of(target->dtype);
    Py_buffer *view = hold_view(call, values, PyBUF_WRITABLE | PyBUF_ND);
    if (!view || !hold_span(call, pad, &target->pad)) return false;
    bool has_dtype = (size_t)view->itemsize == target->row_bytes && target->pad.size == target->row_bytes;
    if (!require(has_dtype && target->encoding != BYTES_LIST, "an array has the wrong dtype")) return false;
    if (!require(target->rank <= MOST_AXES && (size_t)view->ndim == target->rank + 1, "an array has the wrong rank"))
        return false;
    if (*row_count == ANY_COUNT) *row_count = (size_t)view->shape[0];
    if (!require((size_t)view->shape[0] == *row_count, "an array has the wrong length")) return false;
    for (size_t axis = 0; axis < target->rank; axis++) {
        PyObject *size = PyTuple_GetItem(shape, (Py_ssize_t)axis);
        target->shape[axis] = size == Py_None ? -1 : PyLong_AsLongLong(size);
        target->padded[axis] = view->shape[axis + 1];
        target->row_bytes *= (size_t)target->padded[axis];
    }
    target->values = view->buf;
    target->shapes = hold_optional(call, shapes, PyBUF_WRITABLE, sizeof(Index), *row_count * target->rank);
    target->present = hold_optional(call, present, PyBUF_WRITABLE, 1, *row_count);
    return !PyErr_Occurred();
}

static bool hold_batch(Call call, PyObject *tuples, PyObject *rows, size_t count, Batch *batch) {
    *batch = (Batch){.target_count = (size_t)PyTuple_Size(tuples), .row_count = ANY_COUNT, .seed = hash_seed};
    if (!(batch->targets = allocate(call, batch->target_count, sizeof(Target)))) return false;
    for (size_t i = 0; i < batch->target_count; i++) {
        if (!hold_target(call, PyTuple_GetItem(tuples, (Py_ssize_t)i), &batch->targets[i], &batch->row_count))
            return false;
    }
    batch->rows = hold_optional(call, rows, PyBUF_SIMPLE, sizeof(Index), count);
    if (PyErr_Occurred()) return false;
    for (size_t i = 0; i < count; i++) {
        if (!require((batch->rows ? (size_t)batch->rows[i] : i) < batch->row_count, "a row is outside the arrays"))
            return false;
    }
    return true;
}

static PyObject *py_read_rows(Call call, PyObject *arguments) {
    HeldRanges frames = {.call = call};
    PyObject *tuples, *rows, *object;
    Batch batch;
    Room room;
    if (!PyArg_ParseTuple(arguments, "O&O!OO", hold_ranges, &frames, &PyTuple_Type, &tuples, &rows, &object))
        return NULL;
    if (!hold_batch(call, tuples, rows, frames.ranges.count, &batch) || !hold_room(call, object, &room)) return NULL;
    for (size_t i = 0; i < frames.ranges.buffer_count; i++) {
        Span path = frames.ranges.buffers[i];
        if (!require(path.size && !path.at[path.size - 1], "a path does not end with a NUL")) return NULL;
    }
    bool are_read;
    WITHOUT_GIL(are_read = read_rows(&frames.ranges, &batch, room))
    return PyBool_FromLong(are_read);
}

static PyObject *py_fill_rows(Call call, PyObject *arguments) {
    HeldRanges frames = {.call = call};
    PyObject *tuples, *rows;
    int check, refuse_other_names;
    Batch batch;
    if (!PyArg_ParseTuple(arguments, "O&O!Opp", hold_ranges, &frames, &PyTuple_Type, &tuples, &rows, &check,
                          &refuse_other_names))
        return NULL;
    if (!hold_batch(call, tuples, rows, frames.ranges.count, &batch)) return NULL;
    batch.check = check;
    batch.refuse_other_names = refuse_other_names;
    size_t next = 0;
    Status status;
    WITHOUT_GIL(status = fill_rows(&frames.ranges, &batch, &next))
    return status == NO_MEMORY ? PyErr_NoMemory() : Py_BuildValue("in", (int)status, (Py_ssize_t)next);
}

/* Columns to Examples. */

static bool hold_source(Call call, PyObject *tuple, Source *source, size_t count) {
    PyObject *values, *edges, *string_edges, *present;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(tuple, "O&O&O&OnOOO", parse_text, &source->name, parse_encoding, &source->encoding,
                          parse_dtype, &source->dtype, &values, &width, &edges, &string_edges, &present))
        return false;
    if (!hold_span(call, values, &source->values)) return false;
    source->width = (size_t)width;
    if (source->encoding == BYTES_LIST) {
        size_t edge_count = ANY_COUNT;
        source->string_edges = hold_array(call, string_edges, PyBUF_SIMPLE, sizeof(Index), &edge_count);
        if (!source->string_edges || !require(edge_count, "an array has the wrong length")) return false;
        source->string_count = edge_count - 1;
    }
    source->edges = hold_optional(call, edges, PyBUF_SIMPLE, sizeof(Index), count + 1);
    source->present = hold_optional(call, present, PyBUF_SIMPLE, 1, count);
    return !PyErr_Occurred();
}

/* The records' lengths, or NULL. */
static Index *hold_examples(Call call, PyObject *tuples, PyObject *lengths, Examples *examples) {
    *examples = (Examples){.source_count = (size_t)PyTuple_Size(tuples), .count = ANY_COUNT};
    Index *held = hold_array(call, lengths, PyBUF_WRITABLE, sizeof(Index), &examples->count);
    Source *sources = held ? allocate(call, examples->source_count, sizeof(Source)) : NULL;
    if (!(examples->sources = sources)) return NULL;
    for (size_t i = 0; i < examples->source_count; i++) {
        if (!hold_source(call, PyTuple_GetItem(tuples, (Py_ssize_t)i), &sources[i], examples->count)) return NULL;
    }
    return held;
}

static PyObject *py_measure_examples(Call call, PyObject *arguments) {
    PyObject *tuples, *object;
    Examples examples;
    bool fit;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &tuples, &object)) return NULL;
    Index *lengths = hold_examples(call, tuples, object, &examples);
    if (!lengths) return NULL;
    WITHOUT_GIL(fit = measure_examples(&examples, lengths))
    return require(fit, "a column has fewer values than its shapes say") ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_write_examples(Call call, PyObject *arguments) {
    PyObject *tuples, *object, *buffer;
    Examples examples;
    Room out;
    bool fit;
    if (!PyArg_ParseTuple(arguments, "O!OO", &PyTuple_Type, &tuples, &object, &buffer)) return NULL;
    Index *lengths = hold_examples(call, tuples, object, &examples);
    if (!lengths || !hold_room(call, buffer, &out)) return NULL;
    WITHOUT_GIL(fit = write_examples(&examples, lengths, out))
    return PyBool_FromLong(fit);
}

/* Statistics. */

static PyObject *export_bound(Bound bound, Dtype dtype) {
    if (dtype >= FLOAT16) return PyFloat_FromDouble(bound.real + 0.0); /* Adding 0 turns -0.0 into 0.0. */
    return dtype == UINT64 ? PyLong_FromUnsignedLongLong(bound.unsigned_) : PyLong_FromLongLong(bound.signed_);
}

static PyObject *py_measure_moments(Call call, PyObject *arguments) {
    PyObject *object;
    Dtype dtype;
    if (!PyArg_ParseTuple(arguments, "OO&", &object, parse_dtype, &dtype)) return NULL;
    Py_buffer *view = hold_view(call, object, PyBUF_STRIDES);
    if (!view || !require(view->ndim == 1, "an array has the wrong rank")) return NULL;
    if (!require((size_t)view->itemsize == size_of(dtype) && dtype < COMPLEX64, "an array has the wrong dtype"))
        return NULL;
    Moments found;
    WITHOUT_GIL(found = measure_moments((Elements){view->buf, (size_t)view->shape[0], view->strides[0], dtype}))
    return Py_BuildValue("nnNNdd", (Py_ssize_t)found.finite, (Py_ssize_t)found.nan, export_bound(found.min, dtype),
                         export_bound(found.max, dtype), found.mean, found.m2);
}

/* Vocabularies. */

static bool hold_keys(Call call, PyObject *tuple, Keys *keys) {
    PyObject *data, *edges;
    *keys = (Keys){.count = ANY_COUNT};
    if (!PyArg_ParseTuple(tuple, "OO", &data, &edges) || !hold_span(call, data, &keys->data)) return false;
    if (edges == Py_None) {
        keys->count = keys->data.size / sizeof(uint64_t);
        return true;
    }
    keys->edges = hold_array(call, edges, PyBUF_SIMPLE, sizeof(Index), &keys->count);
    return keys->edges && require(keys->count--, "an array has the wrong length");
}

static bool hold_key_index(Call call, PyObject *keys, PyObject *slots, KeyIndex *index) {
    *index = (KeyIndex){.slot_count = ANY_COUNT, .seed = hash_seed};
    if (!hold_keys(call, keys, &index->keys)) return false;
    if (!(index->slots = hold_array(call, slots, PyBUF_WRITABLE, sizeof(uint32_t), &index->slot_count))) return false;
    size_t count = index->slot_count;
    return require(count > index->keys.count && count <= UINT32_MAX && !(count & (count - 1)), "slots do not fit");
}

static PyObject *py_hash_keys(Call call, PyObject *arguments) {
    PyObject *tuple, *object;
    Keys keys;
    bool fit;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &tuple, &object) || !hold_keys(call, tuple, &keys))
        return NULL;
    uint8_t *out = hold_array(call, object, PyBUF_WRITABLE, 1, &keys.count);
    if (!out) return NULL;
    WITHOUT_GIL(fit = hash_keys(&keys, hash_seed, out))
    return require(fit, "a key lies outside its data") ? Py_NewRef(Py_None) : NULL;
}

static PyObject *py_index_keys(Call call, PyObject *arguments) {
    PyObject *keys, *slots;
    KeyIndex index;
    bool fit;
    if (!PyArg_ParseTuple(arguments, "O!O", &PyTuple_Type, &keys, &slots) || !hold_key_index(call, keys, slots, &index))
        return NULL;
    WITHOUT_GIL(fit = index_keys(&index))
    return PyBool_FromLong(fit);
}

static PyObject *py_find_keys(Call call, PyObject *arguments) {
    PyObject *keys, *slots, *tuple, *object;
    KeyIndex index;
    Keys wanted;
    Py_ssize_t first;
    bool fit;
    if (!PyArg_ParseTuple(arguments, "O!OO!nO", &PyTuple_Type, &keys, &slots, &PyTuple_Type, &tuple, &first, &object))
        return NULL;
    if (!hold_key_index(call, keys, slots, &index) || !hold_keys(call, tuple, &wanted)) return NULL;
    Index *out = hold_array(call, object, PyBUF_WRITABLE, sizeof(Index), &wanted.count);
    if (!out) return NULL;
    WITHOUT_GIL(fit = find_keys(&index, &wanted, first, out))
    return require(fit, "a key lies outside its data") ? Py_NewRef(Py_None) : NULL;
}

/* The module. */

// clang-format off
#define FUNCTIONS(EACH) \
    EACH(crc32c) EACH(crc32c_by_table) EACH(crc32c_of_ranges) EACH(add_frames_to_crc) \
    EACH(find_frames) EACH(mark_bad_headers) EACH(mark_bad_payloads) EACH(gather) EACH(read_ranges) \
    EACH(find_lists) EACH(split_record) EACH(unpack_integer) EACH(count_integers) EACH(unpack_integers) \
    EACH(fill_rows) EACH(read_rows) EACH(measure_examples) EACH(write_examples) EACH(measure_moments) \
    EACH(hash_keys) EACH(index_keys) EACH(find_keys)
// clang-format on
#define DEFINE(name) \
    static PyObject *run_##name(PyObject *Py_UNUSED(module), PyObject *arguments) { return run(py_##name, arguments); }
#define DECLARE(name) {#name, run_##name, METH_VARARGS, NULL},

FUNCTIONS(DEFINE)
static PyMethodDef methods[] = {FUNCTIONS(DECLARE){0}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "shardwright.codec.core", .m_size = -1,
                                 .m_methods = methods};

PyMODINIT_FUNC PyInit_core(void) {
    PyObject *text = PyUnicode_FromString(definition.m_name);
    if (!text) return NULL;
    hash_seed = (uint64_t)PyObject_Hash(text); /* Python's own hashes differ in each process. */
    Py_DECREF(text);
    PyObject *module = PyModule_Create(&definition);
    if (module && (PyModule_AddStringConstant(module, "CRC_INSTRUCTIONS", prepare_crc32c()) < 0 ||
                   PyModule_AddIntMacro(module, OK) < 0 || PyModule_AddIntMacro(module, BAD_PLACE) < 0 ||
                   PyModule_AddIntMacro(module, BAD_CHECKSUM) < 0 || PyModule_AddIntMacro(module, UNUSUAL) < 0 ||
                   PyModule_AddIntMacro(module, MISFIT) < 0))
        Py_CLEAR(module);
    return module;
}
