$views
$attention

// Tells the tiles of a mask of one row apart, without the compute units.
class MaskRow {
    static constexpr uint32_t WINDOW = 8, SLOT = 128;
    const Tensor tensor;
    const uint32_t page, keys, step, staging = (get_write_ptr(STAGING) + 63) / 64 * 64;
    uint32_t held = WINDOW, row = 0;

    // Beside an entry above -2^100, a key with such a one has no weight at all.
    static bool hides(uint32_t bits) { return bits >= 0xF180 && bits <= 0xFF80; }

public:
    enum Kind { OPEN, MIXED, HIDDEN };

    MaskRow(Tensor tensor, uint32_t page, uint32_t keys, uint32_t step)
        : tensor(tensor), page(page), keys(keys), step(step) {}

    // Each call must be for the tile that is `step` after the last.
    Kind kind(uint32_t tile) {
        if (held == WINDOW) {
            for (uint32_t n = 0, t = tile; n < WINDOW && 32 * t < keys; ++n, t += step) {
                read_first_row(tensor, page + t, staging + n * SLOT, SLOT / 2);
            }
            noc_async_read_barrier();
            invalidate_l1_cache();
            held = 0;
        }
        row = staging + held++ * SLOT;
        const uint32_t first = *in_l1<uint16_t>(row), pair = first * 0x10001;
        if (32 * tile + 32 > keys) return MIXED;
#pragma GCC unroll 16
        for (uint32_t n = 0; n < 16; ++n) {
            if (in_l1<uint32_t>(row)[n / 8 * 16 + n % 8] != pair) return MIXED;
        }
        return first == 0 ? OPEN : hides(first) ? HIDDEN : MIXED;
    }

    // If it shows none, the hidden keys share the weight, and none may be left out.
    bool shows_a_key() {
        for (uint32_t tile = 0; 32 * tile < keys; ++tile) {
            if (kind(tile) == HIDDEN) continue;
            for (uint32_t n = 0; n < 32 && 32 * tile + n < keys; ++n) {
                if (!hides(in_l1<uint16_t>(row)[n / 16 * 32 + n % 16])) return true;
            }
        }
        return false;
    }
};

struct Reader {
    const Tensor* tensors;
    const Job& job;
    const View &queries, &keys, &values, &mask;
    uint32_t has_mask;

    // Both ends of a read from DRAM must lie alike within 64 bytes.
    static void read_face_row(bool in_dram, uint64_t remote, uint32_t local) {
        if (!in_dram || (uint32_t(remote) ^ local) % 64 == 0) {
            return noc_async_read_one_packet(remote, local, HALF_FACE_ROW);
        }
        const uint32_t landing = (get_write_ptr(STAGING) + 63) / 64 * 64 + remote % 64;
        noc_async_read_one_packet(remote, landing, HALF_FACE_ROW);
        noc_async_read_barrier();
        invalidate_l1_cache();
        copy_face_row(landing, local);
    }

    void bring_queries(const Unit& unit) const {
        const Tensor source = tensors[queries.tensor];
        cb_reserve_back(QUERIES, job.height * job.depth);
        for (uint32_t n = 0; n < job.height; ++n) {
            const Queries own(job, unit, n);
            const uint32_t local = get_write_ptr(QUERIES) + n * job.depth * HALF_TILE;
            if (queries.in_whole_tiles) {
                transfer_tiles(true, source, queries.page(unit.batch, own.head, own.token), job.depth, local);
                continue;
            }
            for (uint32_t row = 0; row < own.rows; ++row) {
                const uint32_t page = queries.page(unit.batch, own.head, own.token + row);
                const uint32_t offset = half_row_offset(queries.row(unit.batch, own.head, own.token + row));
                for (uint32_t k = 0, to = local + half_row_offset(row); k < job.depth; ++k, to += HALF_TILE) {
                    const uint64_t remote = source.page(page + k, HALF_TILE) + offset;
                    read_face_row(source.in_dram, remote, to);
                    read_face_row(source.in_dram, remote + HALF_FACE, to + HALF_FACE);
                }
            }
        }
        noc_async_read_barrier();
        cb_push_back(QUERIES, job.height * job.depth);
    }

    // The keys land with a step's tiles side by side, as the columns of the scores will.
    void bring_step(const Unit& unit, const uint32_t* tiles, uint32_t count) const {
        const uint32_t plan = open_page(true, PLAN);
        *in_l1<uint32_t>(plan) = count;
        for (uint32_t n = 0; n < count; ++n) in_l1<uint32_t>(plan)[1 + n] = tiles[n];
        close_page(true, PLAN);
        if (!count) return;
        cb_reserve_back(KEYS, CHUNK * job.depth);
        cb_reserve_back(VALUES, CHUNK * job.width);
        for (uint32_t n = 0; n < count; ++n) {
            const uint32_t key = 32 * (tiles[n] & ~NEEDS_MASK);
            transfer_tiles(true, tensors[keys.tensor], keys.page(unit.batch, unit.key_head, key), job.depth,
                           get_write_ptr(KEYS) + n * HALF_TILE, CHUNK * HALF_TILE);
            transfer_tiles(true, tensors[values.tensor], values.page(unit.batch, unit.key_head, key), job.width,
                           get_write_ptr(VALUES) + n * job.width * HALF_TILE);
        }
        noc_async_read_barrier();
        cb_push_back(KEYS, CHUNK * job.depth);
        cb_push_back(VALUES, CHUNK * job.width);
        for (uint32_t number = 0; number < job.height && has_mask; ++number) {
            const Queries own(job, unit, number);
            for (uint32_t n = 0; n < count; ++n) {
                if (!(tiles[n] & NEEDS_MASK)) continue;
                const uint32_t page = mask.page(unit.batch, own.head, own.token) + (tiles[n] & ~NEEDS_MASK);
                const uint32_t local = open_page(true, MASK);
                if (mask.token_rows) transfer_tiles(true, tensors[mask.tensor], page, 1, local);
                else read_repeated_row(tensors[mask.tensor], page, local, own.rows);
                noc_async_read_barrier();
                close_page(true, MASK);
            }
        }
    }

    void bring_keys(const Unit& unit) const {
        const uint32_t seen = Queries(job, unit, job.height - 1).token + 32;
        const uint32_t end = job.is_causal && seen < job.keys ? seen : job.keys;
        const uint32_t page = mask.page(unit.batch, unit.key_head * job.group, 0);
        const bool is_one_row = has_mask && !mask.token_rows && (!mask.head_rows || job.group == 1);
        const bool may_skip = is_one_row && MaskRow(tensors[mask.tensor], page, end, 1).shows_a_key();
        MaskRow row(tensors[mask.tensor], page, end, job.team);
        uint32_t tiles[CHUNK], count = 0;
        for (uint32_t tile = job.member(); 32 * tile < end; tile += job.team) {
            const auto kind = may_skip ? row.kind(tile) : has_mask ? MaskRow::MIXED : MaskRow::OPEN;
            if (kind == MaskRow::HIDDEN) continue;
            tiles[count++] = kind == MaskRow::MIXED ? tile | NEEDS_MASK : tile;
            if (count == CHUNK) bring_step(unit, tiles, count), count = 0;
        }
        if (count) bring_step(unit, tiles, count);
        bring_step(unit, tiles, 0);
    }
};

void kernel_main() {
    Arguments next;
    const Tensor* tensors = read_tensors(next);
    const Job& job = *next.list<Job>(1);
    const View* views = next.list<View>(4);
    const Reader reader{tensors, job, views[0], views[1], views[2], views[3], next()};
    for (uint32_t turn = 0; job.unit(turn) < job.units; ++turn) {
        const Unit unit(job, job.unit(turn));
        reader.bring_queries(unit);
        reader.bring_keys(unit);
    }
}
