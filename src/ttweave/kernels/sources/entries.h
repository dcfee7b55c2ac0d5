// An entry is a key above its element's column. No two are equal, so any sort of them is stable.
using Entry [[gnu::may_alias]] = uint64_t;
constexpr uint64_t NO_ENTRY = ~0ull;  // it goes after all the others

inline uint64_t entry(uint32_t key, uint32_t column) { return uint64_t(key) << 32 | column; }

inline Entry* entries(Worker& worker, uint32_t count) { return static_cast<Entry*>(worker.allocate(2 * count)); }

// The first `count` entries of two sorted lists, which must have so many between them.
[[gnu::noinline]] void merge(
    const Entry* a, const Entry* a_end, const Entry* b, const Entry* b_end, Entry* out, uint32_t count) {
    for (const Entry* end = out + count; out < end; ++out) {
        *out = b == b_end || (a != a_end && *a <= *b) ? *a++ : *b++;
    }
}

inline void exchange(Entry*& a, Entry*& b) {
    Entry* first = a;
    a = b, b = first;
}

// A merge sort. The list and its spare room may change places.
inline void sort(Entry*& list, Entry*& spare, uint32_t count) {
    for (uint32_t run = 1; run < count; run *= 2, exchange(list, spare)) {
        for (uint32_t start = 0; start < count; start += 2 * run) {
            const uint32_t middle = least(start + run, count), end = least(middle + run, count);
            merge(list + start, list + middle, list + middle, list + end, spare + start, end - start);
        }
    }
}

// Writes the entries' columns to a row, and uses up the list.
inline void write_columns(const Matrix& result, uint32_t row, uint32_t column, uint32_t count, Entry* list) {
    Word* words = reinterpret_cast<Word*>(list);
    for (uint32_t i = 0; i < count; ++i) words[i] = words[2 * i];
    result.write(row, column, count, words);
}
