$tiles
$chains
// The reader brings the left factor's digits. The writer brings the right one's and the bias, and
// takes the results.
constexpr uint32_t SIDE = $side, DIGITS = $digits, PAIRS = DIGITS / 2, TILE_BYTES = 2048 * DIGITS;
enum : uint32_t { LEFT, RIGHT, SUMS, BIAS, RESULT, SPAN_DONE, NEWS, WORKSPACE };

// A core takes `block` lines at a time, and a team `team` times as many.
struct Factor {
    uint32_t lines, block, team, line_stride, inner_stride, batch_strides[4];
    uint32_t turns() const { return (lines + block * team - 1) / (block * team); }
};

// The lines of a factor that one core has for one unit of work.
struct Lines {
    const Factor& factor;
    const Tensor* digits;
    uint32_t first, count, start;

    void read(uint32_t line, uint32_t k, uint32_t local) const {
        const uint32_t page = start + (first + line) * factor.line_stride + k * factor.inner_stride;
        for (uint32_t n = 0; n < PAIRS; ++n) noc_async_read(digits[n].page(page, 4096), local + 4096 * n, 4096);
    }
};

// Whether a tile of digits holds a NaN or an infinity. The mark that says so is no part of a number.
inline bool take_mark(uint32_t tile) {
    const uint32_t word = *in_l1<uint32_t>(tile);
    if (word & 1) *in_l1<uint32_t>(tile) = word ^ 1;
    return word & 1;
}

// The matrix unit takes a NaN or an infinity for a large number. This finds the sums that have such
// a term, one bit for each. A NaN counts as an infinity of either sign.
class Mender {
    enum Kind : uint32_t { POSITIVE = 1, NEGATIVE = 2, EITHER = 3 };
    const uint32_t tiles = get_write_ptr(WORKSPACE);
    volatile uint32_t* const positive = in_l1<uint32_t>(tiles + 2 * TILE_BYTES);
    volatile uint32_t* const negative = positive + 32;
    const bool transposed;

    uint32_t digit(uint32_t side, uint32_t place, uint32_t position) const {
        return in_l1<uint16_t>(tiles + side * TILE_BYTES + place * 2048)[position];
    }

    // The sign of an infinity times this number of a tile.
    uint32_t sign(uint32_t side, uint32_t line, uint32_t k) const {
        const uint32_t position = side && !transposed ? position_in_tile(k, line) : position_in_tile(line, k);
        for (uint32_t place = 0; place < DIGITS; ++place) {
            const uint32_t bits = digit(side, place, position);
            if (bits & 0x7FFF) return bits >> 15 ? NEGATIVE : POSITIVE;
        }
        return EITHER;
    }

    void note(uint32_t row, uint32_t columns, uint32_t kind) {
        if (kind & POSITIVE) positive[row] = positive[row] | columns;
        if (kind & NEGATIVE) negative[row] = negative[row] | columns;
    }

    // Returns the lines that have a NaN.
    uint32_t scan(uint32_t side) {
        uint32_t spoiled = 0;
        for (uint32_t position = 0; position < 1024; ++position) {
            const uint32_t bits = digit(side, DIGITS - 1, position);
            if ((bits & 0x7F80) != 0x7F80) continue;
            const uint32_t row = position / 512 * 16 + position / 16 % 16, column = position / 256 % 2 * 16 + position % 16;
            const uint32_t line = side && !transposed ? column : row, k = row + column - line;
            if (bits & 0x7F) spoiled |= 1u << line;
            for (uint32_t other = 0; other < 32 && !(spoiled >> line & 1); ++other) {
                uint32_t kind = sign(1 - side, other, k);
                if (bits >> 15 && kind != EITHER) kind ^= EITHER;
                note(side ? other : line, 1u << (side ? line : other), kind);
            }
        }
        return spoiled;
    }

public:
    explicit Mender(bool transposed) : transposed(transposed) {}

    void mend(uint32_t sums, const Lines* sides, uint32_t row, uint32_t column, uint32_t inner) {
        uint32_t spoiled[2] = {};
        for (uint32_t n = 0; n < 32; ++n) positive[n] = 0, negative[n] = 0;
        for (uint32_t k = 0; k < inner && ~spoiled[LEFT] && ~spoiled[RIGHT]; ++k) {
            sides[LEFT].read(row, k, tiles);
            sides[RIGHT].read(column, k, tiles + TILE_BYTES);
            noc_async_read_barrier();
            invalidate_l1_cache();
            const bool marked[] = {take_mark(tiles), take_mark(tiles + TILE_BYTES)};
            for (uint32_t side : {LEFT, RIGHT}) spoiled[side] |= marked[side] ? scan(side) : 0;
        }
        for (uint32_t i = 0; i < 32; ++i) {
            note(i, spoiled[LEFT] >> i & 1 ? ~0u : spoiled[RIGHT], EITHER);
            const uint32_t above = positive[i], below = negative[i];
            for (uint32_t j = 0; j < 32 && (above | below); ++j) {
                const uint32_t bits = below >> j & 1 ? (above >> j & 1 ? 0x7FC00000 : 0xFF800000) : 0x7F800000;
                if ((above | below) >> j & 1) in_l1<uint32_t>(sums)[position_in_tile(i, j)] = bits;
            }
        }
    }
};

// Returns whether any of the tiles has a NaN or an infinity.
inline bool bring(const Lines& own, Chain& chain, uint32_t inner, uint32_t depth) {
    const uint32_t pages = own.factor.block * depth * DIGITS;
    bool is_marked = false;
    for (uint32_t start = 0; start < inner; start += depth) {
        const uint32_t count = inner - start < depth ? inner - start : depth;
        cb_reserve_back(SIDE, pages);
        const uint32_t local = get_write_ptr(SIDE);
        chain.bring(local, pages * 2048, [&] {
            for (uint32_t line = 0; line < own.count; ++line) {
                for (uint32_t k = 0; k < count; ++k) own.read(line, start + k, local + (line * depth + k) * TILE_BYTES);
            }
        });
        invalidate_l1_cache();
        for (uint32_t line = 0; line < own.count; ++line) {
            for (uint32_t k = 0; k < count; ++k) is_marked |= take_mark(local + (line * depth + k) * TILE_BYTES);
        }
        cb_push_back(SIDE, pages);
    }
    return is_marked;
}

void kernel_main() {
    Arguments next;
    const uint32_t tensor_count = next();
    const Tensor* tensors = next.list<Tensor>(tensor_count);
    const uint32_t grid_columns = next(), cores = next(), units = next();
    const uint32_t inner = next(), depth = next(), transposed = next(), rank = next();
    const uint32_t* sizes = next.list(rank);
    const Factor* factors = next.list<Factor>(2);
    const Factor &left = factors[LEFT], &right = factors[RIGHT];
    const uint32_t core = get_absolute_logical_y() * grid_columns + get_absolute_logical_x();
    const uint32_t team = left.team * right.team, positions[] = {core % team / right.team, core % right.team};
    Chain chain(SIDE, core, grid_columns, SIDE == LEFT ? 1 : right.team, positions[1 - SIDE], factors[1 - SIDE].team);
    for (uint32_t unit = core; unit < units; unit += cores) {
        const uint32_t turn = unit / team, batch = turn / right.turns() / left.turns();
        auto lines_of = [&](uint32_t side, uint32_t turn) -> Lines {
            const Factor& x = factors[side];
            const uint32_t first = (turn % x.turns() * x.team + positions[side]) * x.block;
            const uint32_t rest = first < x.lines ? x.lines - first : 0;
            const uint32_t start = page_of(batch, rank, sizes, x.batch_strides);
            return {x, tensors + side * PAIRS, first, rest < x.block ? rest : x.block, start};
        };
        const Lines sides[] = {lines_of(LEFT, turn / right.turns()), lines_of(RIGHT, turn)};
        bool is_marked = bring(sides[SIDE], chain, inner, depth);
        const uint32_t news = open_page(SIDE == LEFT, NEWS);
        invalidate_l1_cache();
        if (SIDE == LEFT) *in_l1<uint32_t>(news) = is_marked;
        is_marked |= *in_l1<uint32_t>(news);  // for the reader, this waits for the write
        close_page(SIDE == LEFT, NEWS);
        if constexpr (SIDE == LEFT) continue;

        const Lines &rows = sides[LEFT], &columns = sides[RIGHT];
        cb_reserve_back(BIAS, right.block);
        for (uint32_t j = 0; j < columns.count && tensor_count > 2 * PAIRS + 1; ++j) {
            const uint64_t bias = tensors[2 * PAIRS].page(columns.first + j, 4096);
            for (uint32_t at : {0, 1024}) noc_async_read(bias + at, get_write_ptr(BIAS) + j * 4096 + at, 64);
        }
        noc_async_read_barrier();
        cb_wait_front(SUMS, left.block * right.block);
        for (uint32_t j = 0; j < columns.count && is_marked; ++j) {
            for (uint32_t i = 0; i < rows.count; ++i) {
                Mender(transposed).mend(get_read_ptr(SUMS) + (j * left.block + i) * 4096, sides, i, j, inner);
            }
        }
        cb_push_back(BIAS, right.block);
        for (uint32_t j = 0; j < right.block; ++j) {
            for (uint32_t i = 0; i < left.block; ++i) {
                const uint32_t local = open_page(false, RESULT);
                const uint32_t page = (batch * left.lines + rows.first + i) * right.lines + columns.first + j;
                if (i < rows.count && j < columns.count) {
                    noc_async_write(local, tensors[tensor_count - 1].page(page, 4096), 4096);
                    noc_async_write_barrier();
                }
                close_page(false, RESULT);
            }
        }
        cb_pop_front(SUMS, left.block * right.block);
    }
    noc_async_atomic_barrier();
}
