// Gives each element a key, such that the smaller key goes first. Among FLOATS the two zeros are
// equal, and so are all NaNs. TOTAL is IEEE 754's total order of floats.
struct Order {
    enum Kind : uint32_t { SIGNED, UNSIGNED, FLOATS, TOTAL };
    static constexpr uint32_t SIGN = 0x80000000, INFINITE = 0x7F800000;

    uint32_t kind, descending, nan_key;  // the last two are all ones or all zeros

    explicit Order(Arguments& next) : kind(next()), descending(-next()), nan_key(next() - 1) {}

    bool is_float() const { return kind >= FLOATS; }

    uint32_t key(uint32_t bits) const {
        if (!is_float()) return bits ^ (kind == SIGNED ? SIGN : 0) ^ descending;
        if (kind == FLOATS) {
            if (bits << 1 > INFINITE << 1) return nan_key;
            if (bits == SIGN) bits = 0;
        }
        return bits ^ (int32_t(bits) >> 31 | SIGN) ^ descending;
    }

    // An element that has this key.
    uint32_t bits(uint32_t key) const {
        key ^= descending;
        if (!is_float()) return key ^ (kind == SIGNED ? SIGN : 0);
        return key & SIGN ? key ^ SIGN : ~key;
    }
};
