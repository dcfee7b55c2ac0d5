$turn

void kernel_main() {
    Arguments next;
    const Share share(next);
    const Job job = *next.list<Job>(1);
    [[maybe_unused]] const int32_t inverse_size = next(), epsilon = next();
    const uint32_t half = job.depth / 2;
    auto bring_pair = [=](uint32_t buffer, uint32_t page, uint32_t tile) { unpack_many(buffer, page, 2, tile, half); };
    begin(RESULT);
    for (uint32_t unit = share.first; unit < share.units; unit += share.cores) {
        [[maybe_unused]] const int quads = (job.rows(unit) + 3) / 4;
        if (job.normalises) {
            tile_regs_acquire();
            for (uint32_t n = 0; n < half; ++n) {
                bring_pair(HEAD, n, 0);
                VECTORS(weave::add_squares(quads, n == 0));
            }
            VECTORS(weave::find_factors(quads, inverse_size, epsilon));
            tile_regs_commit();
            tile_regs_wait();
            give(6, FACTOR);
            tile_regs_release();
        }
        for (uint32_t n = 0; n < half; ++n) {
            tile_regs_acquire();
            bring_pair(HEAD, n, 0);
            if (job.normalises) {
                unpack(FACTOR, 0, 6);
                bring_pair(WEIGHTS, (unit % job.heads >= job.queries) * job.depth + n, 2);
                VECTORS(weave::normalise(quads));
            }
            if (job.turns) {
                bring_pair(COSINES, n, 2);
                bring_pair(SINES, n, 4);
                VECTORS(weave::turn(quads));
            }
            tile_regs_commit();
            tile_regs_wait();
            give(0, RESULT);
            give(1, RESULT);
            tile_regs_release();
        }
        if (job.normalises) cb_pop_front(FACTOR, 1);
        for (uint32_t buffer = HEAD; buffer <= (job.turns ? SINES : HEAD); ++buffer) cb_pop_front(buffer, job.depth);
    }
}
