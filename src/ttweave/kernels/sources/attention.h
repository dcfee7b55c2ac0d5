// A unit of work is `height` tiles of queries that share their keys. Either each core takes whole
// units in turn, or each unit has a `team` of cores, which deal out its tiles of keys.
enum : uint32_t { QUERIES, KEYS, VALUES, MASK, PLAN, WEIGHTS, STATS, FRESH, SUMS, RESULT, SENT, PARTS, STAGING };
constexpr uint32_t CHUNK = 4;  // tiles of keys in a step

// `depth` and `width` are the tiles across a key and a value. `group` query heads share a key head.
struct Job {
    uint32_t grid_columns, cores, units, team, height;
    uint32_t batches, key_heads, group, tokens, keys, depth, width, is_causal;

    uint32_t core() const { return get_absolute_logical_y() * grid_columns + get_absolute_logical_x(); }
    uint32_t member() const { return core() % team; }

    // Causal units come longest first, so the cores take them in alternating directions.
    uint32_t unit(uint32_t turn) const {
        return (turn * cores + (turn % 2 ? cores - 1 - core() : core())) / team;
    }
};

struct Unit {
    uint32_t batch, key_head, first;

    Unit(const Job& job, uint32_t number) {
        const uint32_t pairs = job.batches * job.key_heads;
        batch = number % pairs / job.key_heads;
        key_head = number % job.key_heads;
        first = (job.units - 1 - number) / pairs * job.height;
    }
};

// One tile of a unit's queries.
struct Queries {
    uint32_t head, token, rows;

    Queries(const Job& job, const Unit& unit, uint32_t number) {
        head = unit.key_head * job.group + (unit.first + number) % job.group;
        token = (unit.first + number) / job.group * 32;
        rows = job.tokens - token < 32 ? job.tokens - token : 32;
    }

    int quads() const { return (rows + 3) / 4; }
};

// A page of the plan has the count of a step's tiles of keys, and then for each its number and
// whether it needs the mask. A count of 0 ends the unit.
constexpr uint32_t NEEDS_MASK = 1u << 31;
