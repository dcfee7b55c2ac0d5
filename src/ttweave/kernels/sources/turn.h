// A unit of work is one head of a row of tiles. The first `queries` heads have the first weight, and
// the others the second. A matrix has `height` rows, which are tokens or the rows of a batch.
enum : uint32_t { HEAD, COSINES, SINES, WEIGHTS, FACTOR, RESULT };

struct Job {
    uint32_t heads, queries, depth, height, turns, normalises;

    uint32_t tiles_down() const { return (height + 31) / 32; }
    uint32_t rows(uint32_t unit) const {
        const uint32_t rest = height - unit / heads % tiles_down() * 32;
        return rest < 32 ? rest : 32;
    }
};
