/* The inner loops of a resize and of a flip, which NumPy does several times more slowly.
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

static inline void sum_columns(float *restrict sums, const float *restrict line, Taps taps, Py_ssize_t width,
                               Py_ssize_t channels) {
    for (Py_ssize_t x = 0; x < taps.count; x++)
        for (Py_ssize_t first = 0; first < channels; first += LANES) {
            const float *old = line + taps.starts[x] * channels + first;
            float sum[LANES] = {0};
            for (Py_ssize_t k = 0; k < width; k++)
                for (int lane = 0; lane < LANES; lane++)
                    sum[lane] += taps.weights[x * width + k] * old[k * channels + lane];
            memcpy(sums + x * channels + first, sum, sizeof sum);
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
        memset(line, 0, old_size * sizeof(float));
        for (Py_ssize_t k = 0; k < rows.width; k++) {
            float weight = rows.weights[y * rows.width + k];
            const char *row = (const char *)old->buf + (rows.starts[y] + k) * old->strides[0];
            if (weight != 0) add_row(line, row, is_bytes, old_size, weight);
        }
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

static inline void mirror_row(char *restrict new, const char *restrict old, Py_ssize_t row_bytes, Py_ssize_t size) {
    for (Py_ssize_t at = 0; at < row_bytes; at += size) memcpy(new + at, old + row_bytes - size - at, size);
}

static PyObject *mirror(PyObject *module, PyObject *arguments) {
    (void)module;
    Py_buffer old, new;
    Py_ssize_t row_bytes, size;
    if (!PyArg_ParseTuple(arguments, "y*w*nn", &old, &new, &row_bytes, &size)) return NULL;
    int fits = old.len == new.len && size > 0 && row_bytes > 0 && row_bytes % size == 0 && old.len % row_bytes == 0;
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t at = 0; fits && at < old.len; at += row_bytes)
        if (size == 3) /* With a constant, no call is left. */
            mirror_row((char *)new.buf + at, (const char *)old.buf + at, row_bytes, 3);
        else
            mirror_row((char *)new.buf + at, (const char *)old.buf + at, row_bytes, size);
    Py_END_ALLOW_THREADS
    PyBuffer_Release(&old);
    PyBuffer_Release(&new);
    return fits ? Py_NewRef(Py_None) : PyErr_Format(PyExc_ValueError, "the arrays of a flip are not of whole rows");
}

static PyMethodDef methods[] = {
    {"resample", resample, METH_VARARGS, NULL}, {"mirror", mirror, METH_VARARGS, NULL}, {NULL, NULL, 0, NULL}};
static struct PyModuleDef definition = {.m_base = PyModuleDef_HEAD_INIT, .m_name = "_resample", .m_methods = methods};

PyMODINIT_FUNC PyInit__resample(void) { return PyModuleDef_Init(&definition); }
