$products
$dense

constexpr auto PASSES = MathFidelity::$fidelity;
constexpr uint32_t EXTRA = 6;

void kernel_main() {
    Arguments next;
    const Share share(next);
    const Job job = *next.list<Job>(1);
    [[maybe_unused]] const int quads = next();
    const uint32_t rows = job.block_rows, across = job.sums_across();
    compute_kernel_hw_startup<SrcOrder::Reverse>(LEFT, RIGHT, RESULT);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        tile_regs_acquire();
        prepare_product<PASSES>(LEFT, RIGHT, across, rows, job.depth, false);
        for (uint32_t start = 0; start < job.inner; start += job.depth) {
            cb_wait_front(LEFT, rows * job.depth);
            cb_wait_front(RIGHT, across * job.depth);
            for (uint32_t k = 0; k < job.step(start); ++k) {
                add_product<PASSES>(LEFT, RIGHT, k, k * across, across, rows, job.depth);
            }
            cb_pop_front(LEFT, rows * job.depth);
            cb_pop_front(RIGHT, across * job.depth);
        }
        prepare_vectors();
        for (uint32_t j = 0; j < across && job.has_bias; ++j) {
            take(EXTRAS, EXTRA);
            VECTORS(weave::spread_bias());
            for (uint32_t i = 0; i < rows; ++i) VECTORS(weave::add_bias(quads, i * across + j));
        }
        for (uint32_t tile = 0; tile < rows * across; tile += job.weights) {
            if constexpr ($activates) VECTORS(weave::activate(quads, tile));
            if (job.weights > 1) VECTORS(weave::combine<false>(quads, tile, tile + 1));
            if (!job.has_residual) continue;
            take(EXTRAS, EXTRA);
            VECTORS(weave::combine<true>(quads, tile, EXTRA));
        }
        tile_regs_commit();
        tile_regs_wait();
        for (uint32_t tile = 0; tile < rows * across; tile += job.weights) give(tile, RESULT);
        tile_regs_release();
    }
}
