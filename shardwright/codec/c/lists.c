/* The lists of a block of Examples by name, with no schema. No value is copied. */
#include "example.h"

/* Room for one more item, or NULL. */
void *append(Vector *vector, size_t item_size) {
    if (vector->count == vector->capacity) {
        size_t capacity = vector->capacity ? 2 * vector->capacity : 64;
        void *items = realloc(vector->items, capacity * item_size);
        if (!items) return NULL;
        vector->items = items;
        vector->capacity = capacity;
    }
    return (uint8_t *)vector->items + vector->count++ * item_size;
}

/* The place in the hash table that has a name's number, or else the free one for it. */
static size_t *find_place(const Names *names, Span text) {
    uint64_t hash = names->seed;
    for (size_t i = 0; i < text.size; i++) {
        hash = (hash ^ text.at[i]) * 0x9E3779B97F4A7C15u;
        hash ^= hash >> 32;
    }
    const Name *list = names->list.items;
    for (;; hash++) {
        size_t *place = &names->table[hash & (names->table_size - 1)];
        if (*place == NO_NAME || are_equal(list[*place].text, text)) return place;
    }
}

static bool grow_table(Names *names) {
    size_t size = names->table_size ? 4 * names->table_size : 64, *table = malloc(size * sizeof *table);
    if (!table) return false;
    free(names->table);
    names->table = table;
    names->table_size = size;
    for (size_t i = 0; i < size; i++) table[i] = NO_NAME;
    const Name *list = names->list.items;
    for (size_t number = 0; number < names->list.count; number++) *find_place(names, list[number].text) = number;
    return true;
}

size_t look_up_name(Names *names, Span text) {
    if (2 * names->list.count >= names->table_size && !grow_table(names)) return NO_NAME;
    size_t *place = find_place(names, text);
    if (*place == NO_NAME) {
        Name *added = append(&names->list, sizeof *added);
        if (!added) return NO_NAME;
        *added = (Name){text, 0};
        *place = names->list.count - 1;
    }
    Name *list = names->list.items;
    list[names->latest].successor = *place;
    return names->latest = *place;
}

void free_names(Names *names) {
    free(names->list.items);
    free(names->table);
}

/* The place for a record's list of some name. If the record has one already it is that, since the last one counts. */
static List *place_list(Found *found, size_t name, int64_t row) {
    if (name == found->latest_lists.count) {
        size_t *added = append(&found->latest_lists, sizeof *added);
        if (!added) return NULL;
        *added = SIZE_MAX;
    }
    size_t *latest = (size_t *)found->latest_lists.items + name;
    List *lists = found->lists.items;
    if (*latest < found->lists.count && lists[*latest].row == row && lists[*latest].name == name)
        return &lists[*latest];
    *latest = found->lists.count;
    return append(&found->lists, sizeof(List));
}

static Status add_record(Found *found, Span record, int64_t row, const uint8_t *base) {
    Span entries, string;
    if (!open_example(record, &entries)) return UNUSUAL;
    while (entries.size) {
        Entry entry;
        if (!take_entry(&entries, &entry)) return UNUSUAL;
        size_t name = number_name(&found->names, entry.name);
        List *list = name == NO_NAME ? NULL : place_list(found, name, row);
        if (!list) return NO_MEMORY;
        *list = (List){name, row, entry.values.at - base, (int64_t)entry.values.size, entry.kind};
        if (entry.kind != BYTES_LIST) continue;

        list->start = (int64_t)found->strings.count;
        for (list->size = 0; take_field(&entry.values, TAG(1), &string); list->size++) {
            String *added = append(&found->strings, sizeof *added);
            if (!added) return NO_MEMORY;
            *added = (String){string.at - base, (int64_t)string.size};
        }
    }
    return OK;
}

/* The payloads are in one buffer. A record in an unusual form gets no list, and its row is noted. */
Status find_lists(const Ranges *payloads, Found *found) {
    for (size_t row = 0; row < payloads->count; row++) {
        Span record;
        if (!get_range(payloads, row, &record)) return BAD_PLACE;
        size_t before = found->lists.count;
        Status status = add_record(found, record, (int64_t)row, payloads->buffers[0].at);
        if (status == NO_MEMORY) return status;
        if (status == UNUSUAL) {
            found->lists.count = before;
            size_t *added = append(&found->unusual_rows, sizeof *added);
            if (!added) return NO_MEMORY;
            *added = row;
        }
    }
    return OK;
}

/* A counting sort. The lists of name n come to lie from edges[n] up to edges[n + 1], by ascending row. */
void group_lists(const Found *found, ListsByName out) {
    const List *lists = found->lists.items;
    size_t name_count = found->names.list.count;
    for (size_t name = 0; name <= name_count; name++) out.edges[name] = 0;
    for (size_t i = 0; i < found->lists.count; i++) out.edges[lists[i].name]++;
    for (size_t name = 0; name < name_count; name++) out.edges[name + 1] += out.edges[name];
    for (size_t i = found->lists.count; i--;) {
        int64_t place = --out.edges[lists[i].name];
        out.rows[place] = lists[i].row;
        out.kinds[place] = (uint8_t)lists[i].kind;
        out.starts[place] = lists[i].start;
        out.sizes[place] = lists[i].size;
    }
}

void free_found(Found *found) {
    free_names(&found->names);
    free(found->lists.items);
    free(found->strings.items);
    free(found->unusual_rows.items);
    free(found->latest_lists.items);
}
