$views
$chains
$dense

// The reader brings the left factor, the biases and the residual, and takes the results. The writer
// brings only the weights, so it can start on the next block while this one is finished.
constexpr uint32_t SIDE = $side;

struct Layout {
    uint32_t grid_columns, cores, units, rows, columns, down, across, weight_bytes;
};

inline void finish_block(const Tensor* tensors, const Job& job, const Layout& layout, uint32_t row, uint32_t column) {
    const Tensor* biases = tensors + 1 + job.weights;
    const Tensor* residual = biases + job.has_bias * job.weights;
    for (uint32_t j = column; j < column + job.block_columns; ++j) {
        for (uint32_t n = 0; n < job.weights * job.has_bias; ++n) {
            const uint32_t local = open_page(true, EXTRAS);
            if (j < layout.columns) read_first_row(biases[n], j, local);
            noc_async_read_barrier();
            close_page(true, EXTRAS);
        }
    }
    for (uint32_t buffer = job.has_residual ? EXTRAS : RESULT; buffer <= RESULT; ++buffer) {
        const bool reads = buffer == EXTRAS;
        for (uint32_t i = row; i < row + job.block_rows; ++i) {
            for (uint32_t j = column; j < column + job.block_columns; ++j) {
                const uint32_t local = open_page(reads, buffer), is_inside = i < layout.rows && j < layout.columns;
                transfer_tiles(reads, residual[job.has_residual && !reads], i * layout.columns + j, is_inside, local);
                await_transfers(reads);
                close_page(reads, buffer);
            }
        }
    }
}

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Layout layout = *next.list<Layout>(1);
    const Job job = *next.list<Job>(1);
    const uint32_t core = get_absolute_logical_y() * layout.grid_columns + get_absolute_logical_x();
    const uint32_t team = layout.down * layout.across, down = core % team / layout.across, across = core % layout.across;
    const uint32_t turn_columns = layout.across * job.block_columns;
    const uint32_t turns_across = (layout.columns + turn_columns - 1) / turn_columns;
    const uint32_t lines = SIDE == LEFT ? job.block_rows : job.sums_across(), pages = lines * job.depth;
    const uint32_t bytes = SIDE == LEFT ? HALF_TILE : layout.weight_bytes;
    Chain chain = SIDE == LEFT ? Chain(SIDE, core, layout.grid_columns, 1, across, layout.across)
                               : Chain(SIDE, core, layout.grid_columns, layout.across, down, layout.down);
    for (uint32_t unit = core; unit < layout.units; unit += layout.cores) {
        const uint32_t row = (unit / team / turns_across * layout.down + down) * job.block_rows;
        const uint32_t column = unit / team % turns_across * turn_columns + across * job.block_columns;
        for (uint32_t start = 0; start < job.inner; start += job.depth) {
            cb_reserve_back(SIDE, pages);
            const uint32_t local = get_write_ptr(SIDE), count = job.step(start);
            chain.bring(local, pages * bytes, [&] {
                for (uint32_t n = 0; n < lines; ++n) {
                    if constexpr (SIDE == LEFT) {
                        if (row + n >= layout.rows) break;
                        transfer_tiles(true, tensors[0], (row + n) * job.inner + start, count, local + n * job.depth * bytes);
                    } else {
                        const uint32_t j = column + n / job.weights;
                        if (j >= layout.columns) break;
                        const Tensor weight = tensors[1 + n % job.weights];
                        for (uint32_t k = 0; k < count; ++k) {
                            const uint64_t remote = weight.page((start + k) * layout.columns + j, bytes);
                            noc_async_read_one_packet(remote, local + (k * lines + n) * bytes, bytes);
                        }
                    }
                }
            });
            cb_push_back(SIDE, pages);
        }
        if constexpr (SIDE == LEFT) finish_block(tensors, job, layout, row, column);
    }
    noc_async_atomic_barrier();
}
