// Both data movers of each core run this source, as workers with L1 of their own. The compute
// units take no part, so every bit of an element is kept.
using Word [[gnu::may_alias]] = uint32_t;
using Half [[gnu::may_alias]] = uint16_t;

inline uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
inline uint32_t address_of(const void* local) { return reinterpret_cast<uint32_t>(local); }

// The network reads and writes L1 behind the back of the compiler and of the cache.
inline void publish() {
    asm volatile("" ::: "memory");
    invalidate_l1_cache();
}

inline void await_reads() {
    noc_async_read_barrier();
    publish();
}

inline void await_writes() {
    noc_async_write_barrier();
    publish();
}

struct Worker {
    uint32_t mover, columns, count, bytes, number, free;

    explicit Worker(Arguments& next) : mover(next()), columns(next()), count(next()), bytes(next()) {
        number = 2 * (get_absolute_logical_y() * columns + get_absolute_logical_x()) + mover;
        free = (get_write_ptr(0) + 63) / 64 * 64 + mover * bytes;
    }

    // A core with one worker has a data mover to spare.
    bool is_spare() const { return number >= count; }

    // Each block starts at a multiple of 64 bytes, as a read from DRAM needs.
    void* allocate(uint32_t words) {
        const uint32_t start = free;
        free += (words + 15) / 16 * 64;
        return reinterpret_cast<void*>(start);
    }
    Word* words(uint32_t count) { return static_cast<Word*>(allocate(count)); }

    uint64_t on_core_of(uint32_t other, uint32_t address) const {
        return core_address(other / 2, columns) + address;
    }

    // Another worker's counterpart of one of our blocks.
    uint64_t block_of(uint32_t other, const void* own) const {
        return on_core_of(other, address_of(own) + (other % 2 - mover) * bytes);
    }

    // Each worker has its own counters, which start at 0. Others add to them.
    volatile tt_l1_ptr uint32_t* counter(uint32_t which) const {
        return reinterpret_cast<volatile tt_l1_ptr uint32_t*>(get_semaphore(2 * which + mover));
    }

    void add_to_counter(uint32_t other, uint32_t which, uint32_t amount) const {
        publish();
        noc_semaphore_inc(on_core_of(other, get_semaphore(2 * which + other % 2)), amount);
        noc_async_atomic_barrier();
    }
};
