$products
$attention

// Scores, statistics and sums are float32, and only the weights are rounded to bfloat16. The
// statistics and sums of a unit's tiles go round through two circular buffers, once in each step.
constexpr uint32_t OWN = 7, PART = 6;  // the registers' tiles for statistics

inline uint32_t at_most(uint32_t a, uint32_t b) { return a < b ? a : b; }

struct Attention {
    const Job& job;
    int32_t factor, threshold;

    void start(const Queries& own) const {
        tile_regs_acquire();
        VECTORS(weave::start(own.quads()));
        tile_regs_commit();
        tile_regs_wait();
        give(OWN, STATS);
        for (uint32_t k = 0; k < job.width; ++k) give(0, SUMS);
        tile_regs_release();
    }

    void weigh(const Queries& own, uint32_t number, const uint32_t* tiles, uint32_t count) const {
        tile_regs_acquire();
        prepare_product(QUERIES, KEYS, count, 1, 1, true);
        for (uint32_t k = 0; k < job.depth; ++k) {
            add_product(QUERIES, KEYS, number * job.depth + k, k * CHUNK, count, 1, 1);
        }
        prepare_vectors();
        for (uint32_t n = 0; n < count; ++n) {
            if (tiles[n] & NEEDS_MASK) {
                take(MASK, 4 + n);
                VECTORS_AT(n, weave::scale_and_mask(own.quads(), factor, threshold));
            } else {
                VECTORS_AT(n, weave::scale(own.quads(), factor));
            }
            const int key = 32 * (tiles[n] & ~NEEDS_MASK), token = own.token, last = job.keys - 1;
            if (job.is_causal && key >= token) VECTORS_AT(n, weave::hide(own.quads(), token - key, true));
            if (last - key < 31) VECTORS_AT(n, weave::hide(own.quads(), last - key, false));
        }
        take(STATS, OWN);
        VECTORS(weave::weigh(own.quads(), count));
        tile_regs_commit();
        tile_regs_wait();
        cb_reserve_back(WEIGHTS, CHUNK);
        pack_reconfig_data_format(WEIGHTS);
        for (uint32_t n = 0; n < count; ++n) pack_tile(n, WEIGHTS);
        cb_push_back(WEIGHTS, CHUNK);
        give(OWN, STATS);
        give(OWN, FRESH);
        tile_regs_release();
    }

    void add_values(const Queries& own, uint32_t count) const {
        cb_wait_front(WEIGHTS, CHUNK);
        for (uint32_t first = 0; first < job.width; first += 4) {
            const uint32_t width = at_most(job.width - first, 4);
            tile_regs_acquire();
            for (uint32_t k = 0; k < width; ++k) take(SUMS, k);
            unpack(FRESH, 0, OWN);
            VECTORS(weave::fade(own.quads(), width));
            prepare_product(WEIGHTS, VALUES, width, 1, 1, false);
            for (uint32_t n = 0; n < count; ++n) add_product(WEIGHTS, VALUES, n, n * job.width + first, width, 1, 1);
            prepare_vectors();
            tile_regs_commit();
            tile_regs_wait();
            for (uint32_t k = 0; k < width; ++k) give(k, SUMS);
            tile_regs_release();
        }
        cb_pop_front(FRESH, 1);
        cb_pop_front(WEIGHTS, CHUNK);
    }

    // Returns whether there was a step.
    bool step(const Unit& unit) const {
        cb_wait_front(PLAN, 1);
        uint32_t tiles[CHUNK];
        const uint32_t count = read_tile_value(PLAN, 0, 0);
        for (uint32_t n = 0; n < count; ++n) tiles[n] = read_tile_value(PLAN, 0, 1 + n);
        cb_pop_front(PLAN, 1);
        if (!count) return false;
        cb_wait_front(KEYS, CHUNK * job.depth);
        cb_wait_front(VALUES, CHUNK * job.width);
        for (uint32_t number = 0; number < job.height; ++number) {
            const Queries own(job, unit, number);
            weigh(own, number, tiles, count);
            add_values(own, count);
        }
        cb_pop_front(KEYS, CHUNK * job.depth);
        cb_pop_front(VALUES, CHUNK * job.width);
        return true;
    }

    void send() const {
        for (uint32_t n = 0; n <= job.width; ++n) {
            tile_regs_acquire();
            take(n ? SUMS : STATS, 0);
            tile_regs_commit();
            tile_regs_wait();
            give(0, SENT);
            tile_regs_release();
        }
    }

    void finish(const Queries& own) const {
        for (uint32_t first = 0; first < job.width; first += 3) {
            const uint32_t width = at_most(job.width - first, 3);
            tile_regs_acquire();
            for (uint32_t k = 0; k < width; ++k) take(SUMS, k);
            unpack(STATS, 0, OWN);
            for (uint32_t part = 0; part + 1 < job.team; ++part) {
                const uint32_t page = part * (1 + job.width);
                unpack(PARTS, page, PART);
                for (uint32_t k = 0; k < width; ++k) unpack(PARTS, page + 1 + first + k, 3 + k);
                VECTORS(weave::merge(own.quads(), width));
            }
            VECTORS(weave::normalise(own.quads(), width));
            tile_regs_commit();
            tile_regs_wait();
            for (uint32_t k = 0; k < width; ++k) give(k, RESULT);
            tile_regs_release();
        }
        cb_pop_front(STATS, 1);
    }
};

void kernel_main() {
    Arguments next;
    const Job job = *next.list<Job>(1);
    const Attention attention{job, int32_t(next()), int32_t(next())};
    compute_kernel_hw_startup<SrcOrder::Reverse>(QUERIES, KEYS, WEIGHTS);
    prepare_vectors();
    VECTORS(weave::load_constants());
    for (uint32_t turn = 0; job.unit(turn) < job.units; ++turn) {
        const Unit unit(job, job.unit(turn));
        for (uint32_t n = 0; n < job.height; ++n) attention.start(Queries(job, unit, n));
        cb_wait_front(QUERIES, job.height * job.depth);
        while (attention.step(unit)) continue;
        cb_pop_front(QUERIES, job.height * job.depth);
        if (job.member()) return attention.send();
        for (uint32_t n = 0; n < job.height; ++n) attention.finish(Queries(job, unit, n));
    }
}
