/* CRC-32C, by the processor's instruction where it has one, else by a table. */
#include "core.h"

#define POLYNOMIAL 0x82F63B78u /* Castagnoli's, with its bits reversed. */

/* byte_tables[n][b] is the state after the byte b and n zero bytes. */
static uint32_t byte_tables[8][256];

static void fill_byte_tables(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t state = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++) state = state >> 1 ^ (state & 1 ? POLYNOMIAL : 0);
            byte_tables[zeros][byte] = state;
        }
    }
}

uint32_t crc32c_by_table(uint32_t crc, Span data) {
    uint32_t state = ~crc;
    for (; data.size >= 8; skip(&data, 8)) {
        uint64_t word = load64(data.at) ^ state;
        state = 0;
        for (int i = 0; i < 8; i++) state ^= byte_tables[7 - i][word >> 8 * i & 0xFF];
    }
    for (; data.size; skip(&data, 1)) state = state >> 8 ^ byte_tables[0][(state ^ *data.at) & 0xFF];
    return ~state;
}

static uint32_t (*chosen)(uint32_t, Span) = crc32c_by_table;

uint32_t crc32c(uint32_t crc, Span data) { return chosen(crc, data); }

#if defined(__x86_64__)
#include <nmmintrin.h>
#define INSTRUCTIONS "sse4.2"
#define WITH_INSTRUCTIONS __attribute__((target("sse4.2")))
#define HAS_INSTRUCTIONS __builtin_cpu_supports("sse4.2")
#define ADD_WORD _mm_crc32_u64
#define ADD_BYTE _mm_crc32_u8
typedef uint64_t State; /* As wide as the instruction's, which spares a move at each step. */

#elif defined(__aarch64__)
#define INSTRUCTIONS "armv8"
typedef uint32_t State;
#ifdef __clang__
#define WITH_INSTRUCTIONS __attribute__((target("crc")))
#define ADD_WORD __builtin_arm_crc32cd
#define ADD_BYTE __builtin_arm_crc32cb
#else
#include <arm_acle.h>
#define WITH_INSTRUCTIONS __attribute__((target("+crc")))
#define ADD_WORD __crc32cd
#define ADD_BYTE __crc32cb
#endif
#ifdef __APPLE__
#define HAS_INSTRUCTIONS true
#else
#include <sys/auxv.h>
#define HAS_INSTRUCTIONS (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
#endif

#ifdef INSTRUCTIONS
/* The instruction takes three cycles, but one can start in every cycle. So three neighbouring lanes of the data are
 * summed side by side. A CRC is linear: the state after two lanes is that of the first, moved past a lane of zeros,
 * xor that of the second. A table for each byte of the state does that move. */
static const size_t lane_sizes[] = {8192, 1024, 128};
static uint32_t move_tables[COUNT_OF(lane_sizes)][4][256];

WITH_INSTRUCTIONS static void fill_move_table(uint32_t table[4][256], size_t lane) {
    for (int bit = 0; bit < 32; bit++) {
        State moved = 1u << bit;
        for (size_t done = 0; done < lane; done += 8) moved = ADD_WORD(moved, 0);
        uint32_t *row = table[bit / 8], top = 1u << bit % 8;
        for (uint32_t lower = 0; lower < top; lower++) row[top | lower] = row[lower] ^ (uint32_t)moved;
    }
}

static inline State move_past_lane(uint32_t table[4][256], State state) {
    return table[0][state & 0xFF] ^ table[1][state >> 8 & 0xFF] ^ table[2][state >> 16 & 0xFF] ^ table[3][state >> 24];
}

WITH_INSTRUCTIONS static uint32_t crc32c_by_instruction(uint32_t crc, Span data) {
    State state = ~crc;
    for (size_t level = 0; level < COUNT_OF(lane_sizes); level++) {
        for (size_t lane = lane_sizes[level]; data.size >= 3 * lane; skip(&data, 3 * lane)) {
            State second = 0, third = 0;
            for (const uint8_t *at = data.at; at < data.at + lane; at += 8) {
                state = ADD_WORD(state, load64(at));
                second = ADD_WORD(second, load64(at + lane));
                third = ADD_WORD(third, load64(at + 2 * lane));
            }
            state = move_past_lane(move_tables[level], state) ^ second;
            state = move_past_lane(move_tables[level], state) ^ third;
        }
    }
    for (; data.size >= 8; skip(&data, 8)) state = ADD_WORD(state, load64(data.at));
    for (; data.size; skip(&data, 1)) state = ADD_BYTE((uint32_t)state, *data.at);
    return ~(uint32_t)state;
}

WITH_INSTRUCTIONS static uint32_t move_past_zeros(State state, size_t size) {
    for (size_t level = 0; level < COUNT_OF(lane_sizes); level++) {
        for (; size >= lane_sizes[level]; size -= lane_sizes[level]) state = move_past_lane(move_tables[level], state);
    }
    for (; size >= 8; size -= 8) state = ADD_WORD(state, 0);
    for (; size; size--) state = ADD_BYTE((uint32_t)state, 0);
    return (uint32_t)state;
}
#endif

uint32_t join_crc32c(uint32_t crc, Span data, __attribute__((unused)) uint32_t of_data) {
#ifdef INSTRUCTIONS
    if (chosen == crc32c_by_instruction) return move_past_zeros(crc, data.size) ^ of_data;
#endif
    return crc32c(crc, data);
}

const char *prepare_crc32c(void) {
    fill_byte_tables();
#ifdef INSTRUCTIONS
    if (HAS_INSTRUCTIONS) {
        for (size_t level = 0; level < COUNT_OF(lane_sizes); level++)
            fill_move_table(move_tables[level], lane_sizes[level]);
        chosen = crc32c_by_instruction;
        return INSTRUCTIONS;
    }
#endif
    return "none";
}
