/* The inner loops of a resize, a flip and a change of scale, which NumPy does several times more slowly.
 *
 * In a resize, each new pixel is a weighted sum of a run of old rows, and then of a run of columns.
 * readers/transforms/resampling.py works out the weights, so no method of resizing is known here. Sums are float32
 * from end to end, and rounded once, as TensorFlow's are. The loops are plain, for the compiler to vectorise.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define LANES 4 /* Channels are summed in fours, so each line of floats has this many to spare at its end. */
typedef float Lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(sizeof(float)), may_alias));

/* Where the loader can choose between two builds of a function, the wider vectors give the same sums sooner. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__)
#define ALSO_FOR_AVX2 __attribute__((target_clones("avx2", "default"), flatten))
#else
#define ALSO_FOR_AVX2
#endif

/* New pixel i is the sum over k < width of weights[i * width + k] * old[starts[i] + k]. */
typedef struct {
    const int32_t *starts;
    const float *weights;
    Py_ssize_t count, width;
} Taps;

static int read_taps(Taps *taps, const char *starts, Py_ssize_t starts_bytes, const char *weights,
                     Py_ssize_t weights_bytes, Py_ssize_t old, Py_ssize_t new) {
    if (new < 1 || starts_bytes != new * (Py_ssize_t)sizeof(int32_t)) return 0;
    if (!weights_bytes || weights_bytes % starts_bytes) return 0;
    *taps = (Taps){(const int32_t *)starts, (const float *)weights, new, weights_bytes / starts_bytes};
    for (Py_ssize_t i = 0; i < new; i++)
        if (taps->starts[i] < 0 || taps->starts[i] + taps->width > old) return 0;
    return 1;
}

static void add_row(float *restrict line, const char *restrict row, int is_bytes, Py_ssize_t size, float weight) {
    if (is_bytes)
        for (Py_ssize_t i = 0; i < size; i++) line[i] += weight * ((const uint8_t *)row)[i];
    else
        for (Py_ssize_t i = 0; i < size; i++) line[i] += weight * ((const float *)row)[i];
}

static void sum_rows(float *restrict line, const Py_buffer *old, Taps taps, Py_ssize_t y) {
    Py_ssize_t size = old->shape[1] * old->shape[2], stride = old->strides[0];
    const float *weights = taps.weights + y * taps.width;
    const uint8_t *first = (const uint8_t *)old->buf + taps.starts[y] * stride;
    if (old->itemsize == 1 && taps.width == 2) { /* A bilinear photo takes one pass. */
        for (Py_ssize_t i = 0; i < size; i++) line[i] = weights[0] * first[i] + weights[1] * first[stride + i];
        return;
    }
    memset(line, 0, size * sizeof(float));
    for (Py_ssize_t k = 0; k < taps.width; k++)
        if (weights[k] != 0) add_row(line, (const char *)first + k * stride, old->itemsize == 1, size, weights[k]);
}

static inline void sum_columns(float *restrict sums, const float *restrict line, Taps taps, Py_ssize_t width,
                               Py_ssize_t channels) {
    for (Py_ssize_t x = 0; x < taps.count; x++)
        for (Py_ssize_t first = 0; first < channels; first += LANES) {
            const float *old = line + taps.starts[x] * channels + first, *weights = taps.weights + x * width;
            Lanes sum = weights[0] * *(const Lanes *)old;
            for (Py_ssize_t k = 1; k < width; k++) sum += weights[k] * *(const Lanes *)(old + k * channels);
            *(Lanes *)(sums + x * channels + first) = sum;
        }
}

static void round_row(uint8_t *restrict row, const float *restrict sums, Py_ssize_t size) {
    for (Py_ssize_t i = 0; i < size; i++) {
        int16_t level = (int16_t)(int32_t)(sums[i] + 0.5f);
        row[i] = level < 0 ? 0 : level > UINT8_MAX ? UINT8_MAX : level;
    }
}

ALSO_FOR_AVX2
static void resample_plane(const Py_buffer *old, const Py_buffer *new, Taps rows, Taps columns, float *line) {
    Py_ssize_t channels = old->shape[2], old_size = old->shape[1] * channels, new_size = columns.count * channels;
    int is_bytes = old->itemsize == 1;
    float *sums = line + old_size + LANES;
    for (Py_ssize_t y = 0; y < rows.count; y++) {
        sum_rows(line, old, rows, y);
        if (channels == 3 && columns.width == 2) /* With constants, the loops for a bilinear photo are unrolled. */
            sum_columns(sums, line, columns, 2, 3);
        else
            sum_columns(sums, line, columns, columns.width, channels);
        char *row = (char *)new->buf + y * new->strides[0];
        if (is_bytes)
            round_row((uint8_t *)row, sums, new_size);
        else
            memcpy(row, sums, new_size * sizeof(float));
    }
}

/* Height x width x channels of uint8 or float32, of which only the rows may lie apart. */
static int is_plane(const Py_buffer *array) {
    return array->ndim == 3 && (!strcmp(array->format, "B") || !strcmp(array->format, "f")) &&
           (array->shape[2] == 1 || array->strides[2] == array->itemsize) &&
           (array->shape[1] == 1 || array->strides[1] == array->shape[2] * array->itemsize);
}

static PyObject *resample(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *source, *target, *result = NULL;
    const char *data[4];
    Py_ssize_t bytes[4];
    if (!PyArg_ParseTuple(arguments, "OO(y#y#)(y#y#)", &source, &target, &data[0], &bytes[0], &data[1], &bytes[1],
                          &data[2], &bytes[2], &data[3], &bytes[3]))
        return NULL;
    Py_buffer old = {0}, new = {0};
    Taps rows, columns;
    float *line = NULL;
    if (PyObject_GetBuffer(source, &old, PyBUF_RECORDS_RO) || PyObject_GetBuffer(target, &new, PyBUF_RECORDS))
        goto done;
    if (!is_plane(&old) || !is_plane(&new) || old.itemsize != new.itemsize || old.shape[2] != new.shape[2] ||
        !read_taps(&rows, data[0], bytes[0], data[1], bytes[1], old.shape[0], new.shape[0]) ||
        !read_taps(&columns, data[2], bytes[2], data[3], bytes[3], old.shape[1], new.shape[1])) {
        PyErr_SetString(PyExc_ValueError, "the arrays and the taps of a resize do not fit each other");
        goto done;
    }
    line = calloc((old.shape[1] + new.shape[1]) * old.shape[2] + 2 * LANES, sizeof(float));
    if (!line) {
        PyErr_NoMemory();
        goto done;
    }
    Py_BEGIN_ALLOW_THREADS
    resample_plane(&old, &new, rows, columns, line);
    Py_END_ALLOW_THREADS
    result = Py_NewRef(Py_None);
done:
    free(line);
    PyBuffer_Release(&old);
    PyBuffer_Release(&new);
    return result;
}

static void mirror_row(char *restrict new, const char *restrict old, Py_ssize_t row_bytes, Py_ssize_t size) {
    Py_ssize_t at = 0;
    if (size == 3) { /* Four bytes move at once, and the next pixel overwrites the one too many. */
        memcpy(new, old + row_bytes - 3, 3);
        for (at = 3; at + 3 < row_bytes; at += 3) memcpy(new + at, old + row_bytes - 3 - at, 4);
    }
    for (; at < row_bytes; at += size) memcpy(new + at, old + row_bytes - size - at, size);
}

static PyObject *mirror(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer old, new;
    Py_ssize_t row_bytes, size;
    if (!PyArg_ParseTuple(arguments, "y*w*nn", &old, &new, &row_bytes, &size)) return NULL;
    int fits = old.len == new.len && size > 0 && row_bytes > 0 && row_bytes % size == 0 && old.len % row_bytes == 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t at = 0; fits && at < old.len; at += row_bytes)
        mirror_row((char *)new.buf + at, (const char *)old.buf + at, row_bytes, size);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&old);
    PyBuffer_Release(&new);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the arrays of a flip are not of whole rows");
}

/* In place, if there are no `bytes`. The numbers are the same for all values if `step` is 0, and one for each if 1. */
static inline void rescale_run(float *restrict floats, const uint8_t *restrict bytes, Py_ssize_t size,
                               const float *origins, const float *factors, int step) {
    for (Py_ssize_t i = 0; i < size; i++)
        floats[i] = ((bytes ? bytes[i] : floats[i]) - origins[i * step]) * factors[i * step];
}

ALSO_FOR_AVX2
static void rescale_all(float *floats, const uint8_t *bytes, Py_ssize_t total, const float *origins,
                        const float *factors, Py_ssize_t count, Py_ssize_t run) {
    Py_ssize_t piece = run == 1 ? count : run;
    for (Py_ssize_t at = 0, size; at < total; at += size) {
        Py_ssize_t number = at / run % count;
        size = total - at < piece ? total - at : piece;
        if (run == 1)
            rescale_run(floats + at, bytes ? bytes + at : NULL, size, origins, factors, 1);
        else
            rescale_run(floats + at, bytes ? bytes + at : NULL, size, origins + number, factors + number, 0);
    }
}

static PyObject *rescale(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer floats, bytes;
    const char *origins, *factors;
    Py_ssize_t origins_size, factors_size, run;
    if (!PyArg_ParseTuple(arguments, "w*z*y#y#n", &floats, &bytes, &origins, &origins_size, &factors, &factors_size,
                          &run))
        return NULL;
    Py_ssize_t total = floats.len / sizeof(float), count = origins_size / sizeof(float);
    int fits = (!bytes.buf || bytes.len == total) && count > 0 && origins_size == factors_size && run > 0;
    Py_BEGIN_ALLOW_THREADS
    if (fits) rescale_all(floats.buf, bytes.buf, total, (const float *)origins, (const float *)factors, count, run);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&floats);
    PyBuffer_Release(&bytes);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the arrays and their scale do not fit");
}

static PyMethodDef methods[] = {{"resample", resample, METH_VARARGS, NULL},
                                {"mirror", mirror, METH_VARARGS, NULL},
                                {"rescale", rescale, METH_VARARGS, NULL},
                                {NULL, NULL, 0, NULL}};
static struct PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "_resample", .m_methods = methods};

PyMODINIT_FUNC PyInit__resample(void) { return PyModuleDef_Init(&definition); }
