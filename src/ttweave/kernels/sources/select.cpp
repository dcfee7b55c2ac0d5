// The columns of each row's first k elements in an order, for a k that fits L1. A team of workers
// shares a row. Each keeps the best of its own segment, and their lists are merged up a tree.

// A quick test that none of a face's 16 elements goes before a given one. A NaN fails it, so that
// it takes two instructions beside the load. Either the elements must lie between `low` and `high`,
// or they may be of either sign, and are at most `low` if positive and `high` if negative.
struct Filter {
    int32_t low, high;
    bool has_both_signs;

    Filter(const Order& order, uint32_t key, uint32_t item_bytes) {
        constexpr uint32_t SIGN = Order::SIGN, INFINITE = Order::INFINITE;
        const uint32_t bits = order.bits(key), last = order.bits(~0u);
        has_both_signs = false;
        if (!order.is_float()) {
            low = order.descending ? last : bits, high = order.descending ? bits : last;
        } else if (bits << 1 > INFINITE << 1) {
            low = high = bits;
        } else if (bool(bits & SIGN) == bool(order.descending)) {
            low = bits, high = (bits & SIGN) | INFINITE;
        } else {
            has_both_signs = true;
            low = order.descending ? bits : INFINITE, high = order.descending ? SIGN | INFINITE : bits;
        }
        if (item_bytes == 2) low >>= 16, high >>= 16;
    }

    // The first face that may have a better element, or `end`.
    template <class Item>
    [[gnu::noinline]] uint32_t skip(uint32_t face, uint32_t end, uint32_t pitch) const {
        using Element [[gnu::may_alias]] = Item;
        const uint32_t from = low, to = high, span = to - from;
        for (; has_both_signs && face < end; face += pitch) {
#pragma GCC unroll 16
            for (int i = 0; i < 16; ++i) {
                const int32_t x = reinterpret_cast<const Element*>(face)[i];
                if (x > int32_t(from)) return face;
                asm volatile("");  // or the compiler would join the tests, in twice the instructions
                if (uint32_t(x) > to) return face;
            }
        }
        for (; face < end; face += pitch) {
#pragma GCC unroll 16
            for (int i = 0; i < 16; ++i) {
                if (uint32_t(reinterpret_cast<const Element*>(face)[i]) - from > span) return face;
            }
        }
        return face;
    }
};

// The k best entries so far, in order. New ones wait until there are k of them.
struct Best {
    uint32_t k, waiting = 0;
    Entry *list, *fresh, *spare;

    Best(Worker& worker, uint32_t k)
        : k(k), list(entries(worker, k)), fresh(entries(worker, k)), spare(entries(worker, k)) {}

    uint64_t worst() const { return list[k - 1]; }

    void clear() {
        for (uint32_t i = 0; i < k; ++i) list[i] = NO_ENTRY;
    }

    void merge_fresh(uint32_t count) {
        merge(list, list + k, fresh, fresh + count, spare, k);
        exchange(list, spare);
    }

    [[gnu::noinline]] void settle() {
        sort(fresh, spare, waiting);
        merge_fresh(waiting);
        waiting = 0;
    }

    void add(uint64_t candidate) {
        if (candidate >= worst()) return;
        if (k == 1) {
            *list = candidate;
        } else if (fresh[waiting++] = candidate; waiting == k) {
            settle();
        }
    }
};

inline void search(Best& best, const Order order, Faces faces, uint32_t item_bytes, uint32_t first, uint32_t count) {
    const uint32_t end = faces.first + (count + 15) / 16 * faces.pitch;
    for (uint32_t face = faces.first; face < end; face += faces.pitch) {
        if (best.worst() != NO_ENTRY) {
            const Filter filter(order, best.worst() >> 32, item_bytes);
            face = item_bytes == 2 ? filter.skip<int16_t>(face, end, faces.pitch)
                                   : filter.skip<int32_t>(face, end, faces.pitch);
        }
        const uint32_t done = (face - faces.first) / faces.pitch * 16, limit = best.worst() >> 32;
        for (uint32_t i = 0; i < 16 && done + i < count; ++i) {
            const uint32_t key = order.key(item_bytes == 2 ? uint32_t(reinterpret_cast<const Half*>(face)[i]) << 16
                                                           : reinterpret_cast<const Word*>(face)[i]);
            if (key <= limit) best.add(entry(key, first + done + i));
        }
    }
}

// Takes in the lists of the members that answer to this one, and hands the result to its own
// leader. A member announces its list with the bit that is its distance from that leader.
inline void combine(const Worker& worker, Best& best, Entry* offered, uint32_t member, uint32_t team) {
    for (uint32_t distance = 1; distance < team; distance *= 2) {
        if (member & distance) {
            for (uint32_t i = 0; i < best.k; ++i) offered[i] = best.list[i];
            return worker.add_to_counter(worker.number - distance, 0, distance);
        }
        if (member + distance >= team) continue;
        while (!(*worker.counter(0) & distance)) invalidate_l1_cache();
        publish();
        noc_async_read(worker.block_of(worker.number + distance, offered), address_of(best.fresh), 8 * best.k);
        await_reads();
        best.merge_fresh(best.k);
    }
}

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    Worker worker(next);
    if (worker.is_spare()) return;
    const Matrix x(tensors[0], next), result(tensors[1], next);
    const Order order(next);
    const uint32_t rows = next(), k = next(), team = next(), segment = next(), chunk = next();
    const uint32_t member = worker.number % team, end = least((member + 1) * segment, x.width);
    Best best(worker, k);
    Entry* offered = entries(worker, k);
    Word* words = worker.words(chunk);
    // A team of several workers has a single row.
    for (uint32_t row = worker.number / team; row < rows; row += worker.count / team) {
        best.clear();
        for (uint32_t column = member * segment; column < end; column += chunk) {
            const uint32_t count = least(chunk, end - column);
            const Faces faces = x.start_read(x.row(row), column, count, words);
            await_reads();
            search(best, order, faces, x.item_bytes, column, count);
        }
        if (best.waiting) best.settle();
        combine(worker, best, offered, member, team);
        if (member) return;
        if (k > 1) {
            write_columns(result, row, 0, k, best.list);
            continue;
        }
        // One column for each row makes a result of any shape.
        const uint64_t remote = result.element(row);
        Word* local = words + remote % 16 / 4;
        *local = uint32_t(*best.list);
        publish();
        noc_async_write_one_packet(address_of(local), remote, 4);
        await_writes();
    }
}
