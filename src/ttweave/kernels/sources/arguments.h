// Reads a kernel's arguments in order. They are the same on every core.
struct Arguments {
    uint32_t position = 0;
    uint32_t operator()() { return get_common_arg_val<uint32_t>(position++); }
    template <class Record = uint32_t>
    const Record* list(uint32_t count) {
        const auto* records = reinterpret_cast<const Record*>(get_common_arg_addr(position));
        position += count * sizeof(Record) / 4;
        return records;
    }
};

// The units of work are dealt to the cores in turn. This core's are first, first + cores, ...
struct Share {
    uint32_t first, cores, units;
    explicit Share(Arguments& next) {
        first = get_absolute_logical_y() * next() + get_absolute_logical_x();
        cores = next();
        units = next();
    }
};
