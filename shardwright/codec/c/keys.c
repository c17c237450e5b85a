/* A hash index of distinct keys, by open addressing. A slot holds a key's place plus 1, or 0 if it is free. */
#include <string.h>

#include "core.h"

static bool find_key(const Keys *keys, size_t place, Span *key) {
    if (place >= keys->count) return false;
    size_t start = keys->edges ? (size_t)keys->edges[place] : place * sizeof(uint64_t);
    size_t stop = keys->edges ? (size_t)keys->edges[place + 1] : start + sizeof(uint64_t);
    if (start > stop || stop > keys->data.size) return false;
    *key = (Span){keys->data.at + start, stop - start};
    return true;
}

/* The finalizer of SplitMix64. */
static uint64_t scramble(uint64_t word) {
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
    word = (word ^ word >> 27) * 0x94D049BB133111EB;
    return word ^ word >> 31;
}

static uint64_t hash_key(Span key, uint64_t seed) {
    uint64_t hash = seed + key.size, word = 0;
    if (key.size < sizeof word) {
        for (size_t i = 0; i < key.size; i++) word = word << 8 | key.at[i];
        return scramble(hash ^ word << 8);
    }
    for (size_t at = 0; at + sizeof word < key.size; at += sizeof word) {
        memcpy(&word, key.at + at, sizeof word);
        hash = scramble(hash ^ word);
    }
    memcpy(&word, key.at + key.size - sizeof word, sizeof word);
    return scramble(hash ^ word);
}

/* The slot that holds `key`, or the free one where it belongs. NULL if there is neither. */
static uint32_t *find_slot(const KeyIndex *index, Span key) {
    size_t last = index->slot_count - 1, at = hash_key(key, index->seed);
    for (size_t tries = 0; tries <= last; tries++, at++) {
        uint32_t *slot = &index->slots[at & last];
        Span other;
        if (!*slot) return slot;
        if (!find_key(&index->keys, *slot - 1, &other)) return NULL;
        if (other.size == key.size && !memcmp(other.at, key.at, key.size)) return slot;
    }
    return NULL;
}

bool hash_keys(const Keys *keys, uint64_t seed, uint8_t *out) {
    Span key;
    for (size_t i = 0; i < keys->count; i++) {
        if (!find_key(keys, i, &key)) return false;
        out[i] = (uint8_t)(hash_key(key, seed) >> 56);
    }
    return true;
}

bool index_keys(const KeyIndex *index) {
    Span key;
    for (size_t i = 0; i < index->keys.count; i++) {
        uint32_t *slot = find_key(&index->keys, i, &key) ? find_slot(index, key) : NULL;
        if (!slot || *slot) return false;
        *slot = (uint32_t)(i + 1);
    }
    return true;
}

static uint64_t word_at(const Keys *keys, size_t place) {
    uint64_t word;
    memcpy(&word, keys->data.at + place * sizeof word, sizeof word);
    return word;
}

/* As `find_keys`. Each step is taken for many words in turn, so that their cache misses overlap. */
static bool find_words(const KeyIndex index, const Keys wanted, Index first, Index *restrict out) {
    enum { AT_ONCE = 256 };
    size_t last = index.slot_count - 1;
    for (size_t start = 0; start < wanted.count; start += AT_ONCE) {
        size_t count = wanted.count - start < AT_ONCE ? wanted.count - start : AT_ONCE;
        uint32_t at[AT_ONCE];
        for (size_t i = 0; i < count; i++) {
            uint64_t word = word_at(&wanted, start + i);
            at[i] = hash_key((Span){(const uint8_t *)&word, sizeof word}, index.seed) & last;
            __builtin_prefetch(&index.slots[at[i]]);
        }
        for (size_t i = 0; i < count; i++)
            __builtin_prefetch((void *)((uintptr_t)index.keys.data.at + (index.slots[at[i]] - 1UL) * sizeof(uint64_t)));
        for (size_t i = 0; i < count; i++) {
            size_t slot = index.slots[at[i]];
            for (size_t tries = 1; slot; slot = index.slots[(at[i] + tries++) & last]) {
                if (slot > index.keys.count || tries > index.slot_count) return false;
                if (word_at(&index.keys, slot - 1) == word_at(&wanted, start + i)) break;
            }
            out[start + i] = (Index)slot - 1 + first;
        }
    }
    return true;
}

bool find_keys(const KeyIndex *index, const Keys *wanted, Index first, Index *out) {
    if (!index->keys.edges && !wanted->edges) return find_words(*index, *wanted, first, out);
    Span key;
    for (size_t i = 0; i < wanted->count; i++) {
        const uint32_t *slot = find_key(wanted, i, &key) ? find_slot(index, key) : NULL;
        if (!slot) return false;
        out[i] = (Index)*slot - 1 + first;
    }
    return true;
}
