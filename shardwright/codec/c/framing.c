/* TFRecord framing, which framing.py describes, and the copying of records as they are. */
#include <errno.h>
#include <unistd.h>

#include "core.h"

enum { LENGTH_BYTES = 8, CACHE_LINE = 64, PREFETCHED_BYTES = 512, PREFETCH_DISTANCE = 4 };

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

/* Shuffled records are each a miss of the cache. So the start of one that comes soon after range i is fetched now. */
void prefetch_range(const Ranges *ranges, size_t i) {
    Span range;
    if (i + PREFETCH_DISTANCE >= ranges->count || !get_range(ranges, i + PREFETCH_DISTANCE, &range)) return;
    for (size_t at = 0; at < range.size && at < PREFETCHED_BYTES; at += CACHE_LINE) __builtin_prefetch(range.at + at);
}

/* Copy the ranges back to back. They must fill `out` exactly. */
bool gather(const Ranges *ranges, Room out) {
    for (size_t i = 0; i < ranges->count; i++) {
        Span range;
        if (!get_range(ranges, i, &range) || range.size > out.size) return false;
        prefetch_range(ranges, i);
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
