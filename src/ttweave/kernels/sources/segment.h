enum : uint32_t { ONES, ROWS, RESULT };
constexpr uint32_t STEP = 8;  // tiles that are read at once

// So many rows from `top`, and the bands of tiles that they lie in.
struct Segment {
    uint32_t top, first, end;
    Segment(uint32_t number, uint32_t length)
        : top(number * length), first(top / 32), end((top + length + 31) / 32) {}
};
