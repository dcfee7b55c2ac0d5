// A line is a row of tiles of a matmul's left factor, or a column of the right one. The cores of a
// team take neighbouring blocks of the result. Those that need the same lines form a chain: the first
// reads them, and each passes them on to the next.
//
// Each semaphore counts steps: those for which the next core has room, and those that have come.
struct Chain {
    const uint32_t room, come;
    uint32_t steps = 0;
    uint64_t previous, following;  // the start of their L1
    bool is_first, is_last;

    Chain(uint32_t side, uint32_t core, uint32_t grid_columns, uint32_t distance, uint32_t position, uint32_t length)
        : room(get_semaphore(2 * side)), come(get_semaphore(2 * side + 1)), is_first(position == 0),
          is_last(position + 1 == length) {
        previous = core_address(is_first ? core : core - distance, grid_columns);
        following = core_address(is_last ? core : core + distance, grid_columns);
    }

    // Has a step's tiles in L1 when it returns. Only the first core calls `read`.
    template <class Read>
    void bring(uint32_t local, uint32_t bytes, Read read) {
        ++steps;
        if (is_first) {
            read();
            noc_async_read_barrier();
        } else {
            noc_semaphore_inc(previous + room, 1);
            noc_semaphore_wait_min(in_l1<uint32_t>(come), steps);
        }
        if (is_last) return;
        noc_semaphore_wait_min(in_l1<uint32_t>(room), steps);
        noc_async_write(local, following + local, bytes);
        noc_async_write_barrier();
        noc_semaphore_inc(following + come, 1);
    }
};
