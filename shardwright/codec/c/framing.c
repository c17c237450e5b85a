/* TFRecord framing, which framing.py describes, and the copying of records as they are. */
#include <errno.h>
#include <sys/uio.h>
#include <unistd.h>

#include "core.h"

enum { LENGTH_BYTES = 8, CACHE_LINE = 64, PREFETCHED_BYTES = 1600, PREFETCH_DISTANCE = 4 };

#define MASK_DELTA 0xA282EAD8u

/* A CRC-32C as TFRecords store it: rotated right by 15 bits, plus a constant. */
uint32_t mask_crc(uint32_t crc) { return (crc >> 15 | crc << 17) + MASK_DELTA; }

static uint32_t checksum(Span data) { return mask_crc(crc32c(0, data)); }

/* The size of the record that `data` starts with; 0 if its header is damaged, or it is not all there. */
size_t measure_frame(Span data) {
    if (data.size < HEADER + FOOTER) return 0;
    uint64_t length = load64(data.at);
    if (length > data.size - HEADER - FOOTER) return 0;
    if (load32(data.at + LENGTH_BYTES) != checksum((Span){data.at, LENGTH_BYTES})) return 0;
    return HEADER + length + FOOTER;
}

bool has_good_header(Span frame) { return frame.size && measure_frame(frame) == frame.size; }

bool has_good_payload(Span frame) {
    return frame.size >= HEADER + FOOTER && checksum(payload_of(frame)) == load32(frame.at + frame.size - FOOTER);
}

/* `crc32c(crc, frame)` for a frame with a good payload, from the checksum that it holds. */
uint32_t add_frame_to_crc(uint32_t crc, Span frame) {
    Span footer = {frame.at + frame.size - FOOTER, FOOTER};
    uint32_t rotated = load32(footer.at) - MASK_DELTA;
    crc = join_crc32c(crc32c(crc, (Span){frame.at, HEADER}), payload_of(frame), rotated << 15 | rotated >> 17);
    return crc32c(crc, footer);
}

/* Write the header and the footer around a payload that is in its place already. */
void seal_frame(Room frame) {
    Span payload = payload_of((Span){frame.at, frame.size});
    memcpy(frame.at, &payload.size, LENGTH_BYTES);
    uint32_t of_length = checksum((Span){frame.at, LENGTH_BYTES}), of_payload = checksum(payload);
    memcpy(frame.at + LENGTH_BYTES, &of_length, sizeof of_length);
    memcpy(frame.at + frame.size - FOOTER, &of_payload, sizeof of_payload);
}

/* Shuffled records are each a miss of the cache. So a part of one that comes soon after range i is fetched now.
 * The processor follows only a few lines at once, so work should come between a record's parts. */
void prefetch_range(const Ranges *ranges, size_t i, size_t part) {
    Span range;
    if (i + PREFETCH_DISTANCE >= ranges->count || !get_range(ranges, i + PREFETCH_DISTANCE, &range)) return;
    size_t start = part * PREFETCHED_BYTES, stop = start + PREFETCHED_BYTES;
    for (size_t at = start; at < range.size && at < stop; at += CACHE_LINE) __builtin_prefetch(range.at + at);
}

/* Copy the ranges back to back. They must fill `out` exactly. */
bool gather(const Ranges *ranges, Room out) {
    for (size_t i = 0; i < ranges->count; i++) {
        Span range;
        if (!get_range(ranges, i, &range) || range.size > out.size) return false;
        prefetch_range(ranges, i, 0);
        memmove(out.at, range.at, range.size);
        out.at += range.size;
        out.size -= range.size;
    }
    return !out.size;
}

/* Fill `out` from a file. False if it fails, or ends before that. */
bool read_range(int file, int64_t start, Room out) {
    for (size_t done = 0; done < out.size;) {
        ssize_t size = pread(file, out.at + done, out.size - done, start + (int64_t)done);
        if (size < 0 && errno == EINTR) continue;
        if (size <= 0) return false;
        done += (size_t)size;
    }
    return true;
}

enum { GAP_BYTES = 1 << 12, MOST_PARTS = 256 }; /* Reading through such a gap costs less than a second call. */

/* Lay ascending ranges of a file back to back into `out`, and count those that are there. Near ones share a call. */
size_t read_ranges(int file, const Index *starts, const Index *stops, size_t count, Room out) {
    uint8_t gap[GAP_BYTES];
    struct iovec parts[MOST_PARTS];
    size_t done = 0, filled = 0;
    while (done < count) {
        size_t stop = done, end = filled;
        int used = 0;
        for (; stop < count && used + 2 <= MOST_PARTS; stop++) {
            if (starts[stop] < 0 || stops[stop] < starts[stop]) break;
            size_t size = (size_t)(stops[stop] - starts[stop]);
            size_t skipped = used ? (size_t)(starts[stop] - stops[stop - 1]) : 0;
            if (size > out.size - end || skipped > GAP_BYTES) break;
            if (skipped) parts[used++] = (struct iovec){gap, skipped};
            if (skipped || !used) parts[used++] = (struct iovec){out.at + end, 0};
            parts[used - 1].iov_len += size;
            end += size;
        }
        if (!used) break;
        if (preadv(file, parts, used, starts[done]) == stops[stop - 1] - starts[done]) done = stop, filled = end;
        for (; done < stop; done++) { /* The call was cut short, so find the range that fails. */
            size_t size = (size_t)(stops[done] - starts[done]);
            if (!read_range(file, starts[done], (Room){out.at + filled, size})) return done;
            filled += size;
        }
    }
    return done;
}
