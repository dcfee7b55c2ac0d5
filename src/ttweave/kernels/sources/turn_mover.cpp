$views
$turn

constexpr bool reads = $reads;

// The compute kernel gives a tile of the head's first half, and then its partner in the second.
inline void write(Tensor target, const Job& job, uint32_t unit) {
    for (uint32_t n = 0; n < job.depth; ++n) {
        const uint32_t page = unit * job.depth + n / 2 + n % 2 * (job.depth / 2);
        transfer_tiles(false, target, page, 1, open_page(false, RESULT));
        noc_async_write_barrier();
        close_page(false, RESULT);
    }
}

void kernel_main() {
    Arguments next;
    const uint32_t tensor_count = next();
    const Tensor* tensors = next.list<Tensor>(tensor_count);
    const Share share(next);
    const Job& job = *next.list<Job>(1);
    const uint32_t tiles_across = next(), first_tile = next(), table_rows = next(), table_tiles_down = next();
    if (job.normalises && !reads) {
        // A core with one unit needs only one of the weights.
        const bool is_only = share.first + share.cores >= share.units;
        for (uint32_t n = 0; n < 2 * job.depth; ++n) {
            if (is_only && n / job.depth != (share.first % job.heads >= job.queries)) continue;
            read_repeated_row(tensors[tensor_count - 3 + n / job.depth], n % job.depth,
                              get_write_ptr(WEIGHTS) + n * HALF_TILE, job.rows(0));
        }
        cb_push_back(WEIGHTS, 2 * job.depth);
    }
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        if constexpr (!reads) {
            write(tensors[tensor_count - 1], job, unit);
            continue;
        }
        const uint32_t line = unit / job.heads, last = job.turns ? SINES : HEAD;
        for (uint32_t buffer = HEAD; buffer <= last; ++buffer) {
            cb_reserve_back(buffer, job.depth);
            const uint32_t local = get_write_ptr(buffer);
            if (buffer == HEAD) {
                const uint32_t page = line * tiles_across + first_tile + unit % job.heads * job.depth;
                transfer_tiles(true, tensors[HEAD], page, job.depth, local);
            } else if (table_rows > 1) {
                transfer_tiles(true, tensors[buffer], line % table_tiles_down * job.depth, job.depth, local);
            } else {
                for (uint32_t n = 0; n < job.depth; ++n) {
                    read_repeated_row(tensors[buffer], n, local + n * HALF_TILE, job.rows(unit));
                }
            }
        }
        noc_async_read_barrier();
        for (uint32_t buffer = HEAD; buffer <= last; ++buffer) cb_push_back(buffer, job.depth);
    }
}
