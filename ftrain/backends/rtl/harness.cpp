// The clock and the memory around a simulated core. Python does all else, through ctypes.

#include <cstdint>
#include <cstring>
#include <deque>
#include <random>

#include "Vcore.h"
#if VM_TRACE
#include "verilated_fst_c.h"
#endif

namespace {

constexpr uint8_t OKAY = 0, DECODE_ERROR = 3;
// A register access that takes longer than this has hung.
constexpr int ACCESS_CYCLES = 1000;

// The fields of `simulator._Memory`.
struct Memory {
    uint8_t* bytes;
    uint64_t base, size;
    uint32_t beat_cycles, latency;
    uint32_t stall_percent;  // how often each channel holds back, and a reply comes later
};

struct Burst {
    uint64_t address, due;
    unsigned beats;
    uint8_t response;
};

struct Simulation {
    VerilatedContext context;
    Vcore core{&context};
#if VM_TRACE
    VerilatedFstC trace;
#endif
    const Memory* memory;
    std::deque<Burst> reads, writes, answers;
    std::minstd_rand random;
    uint64_t now = 0, bus_free = 0;
    bool write_first = false;
    static constexpr size_t BEAT = sizeof(core.m_axi_rdata);

    bool willing() { return !memory->stall_percent || random() % 100 >= memory->stall_percent; }

    uint64_t due() {
        return now + (memory->stall_percent ? 1 + random() % (2 * memory->latency) : memory->latency);
    }

    // The burst's next beat, or nothing if it lies outside memory.
    uint8_t* advance(Burst& burst) {
        const uint64_t offset = burst.address - memory->base;
        burst.address += BEAT;
        burst.beats--;
        bus_free = now + memory->beat_cycles;
        if (offset < memory->size) return memory->bytes + offset;
        burst.response = DECODE_ERROR;
        return nullptr;
    }

    // Reads and writes share the bus, and take turns by beat when both wait.
    void serve_memory() {
        auto& c = core;
        c.m_axi_arready = willing();
        c.m_axi_awready = willing();
        if (c.m_axi_arvalid && c.m_axi_arready)
            reads.push_back({c.m_axi_araddr, due(), c.m_axi_arlen + 1u, OKAY});
        if (c.m_axi_awvalid && c.m_axi_awready)
            writes.push_back({c.m_axi_awaddr, now, c.m_axi_awlen + 1u, OKAY});
        const bool free = now >= bus_free;
        const bool readable = free && !reads.empty() && reads.front().due <= now && willing();
        const bool writable = free && !writes.empty() && c.m_axi_wvalid && willing();
        c.m_axi_wready = writable && (write_first || !readable);
        c.m_axi_rvalid = readable && !c.m_axi_wready;  // the core never refuses a reply
        if (c.m_axi_rvalid) {
            Burst& burst = reads.front();
            if (const uint8_t* beat = advance(burst)) std::memcpy(&c.m_axi_rdata, beat, BEAT);
            c.m_axi_rresp = burst.response;
            c.m_axi_rlast = !burst.beats;
            if (!burst.beats) reads.pop_front();
            write_first = true;
        }
        if (c.m_axi_wready) {
            Burst& burst = writes.front();
            if (uint8_t* beat = advance(burst)) std::memcpy(beat, &c.m_axi_wdata, BEAT);
            if (!burst.beats) {
                answers.push_back({0, due(), 0, burst.response});
                writes.pop_front();
            }
            write_first = false;
        }
        c.m_axi_bvalid = !answers.empty() && answers.front().due <= now;
        if (c.m_axi_bvalid) {
            c.m_axi_bresp = answers.front().response;
            answers.pop_front();
        }
    }

    void cycle() {
        serve_memory();
        for (int level = 0; level < 2; level++) {
            core.clk = level;
            core.eval();
#if VM_TRACE
            trace.dump(10 * now + 5 * level);
#endif
        }
        now++;
    }

    bool until(const uint8_t& signal) {
        for (int n = 0; n < ACCESS_CYCLES && !signal; n++) cycle();
        const bool seen = signal;
        cycle();
        return seen;
    }
};

}  // namespace

#define EXPORTED extern "C" __attribute__((visibility("default")))

EXPORTED Simulation* open_core(const Memory* memory, const char* waveform) {
    auto* s = new Simulation;
    s->memory = memory;
#if VM_TRACE
    s->context.traceEverOn(true);
    s->core.trace(&s->trace, 1);
    s->trace.open(waveform);
#endif
    s->core.rst = 1;
    for (int n = 0; n < 4; n++) s->cycle();
    s->core.rst = 0;
    return s;
}

EXPORTED void close_core(Simulation* s) { delete s; }

// Until the core interrupts, or for `cycles`. Returns how many it ran.
EXPORTED uint32_t run_core(Simulation* s, uint32_t cycles) {
    uint32_t count = 0;
    for (; count < cycles && !s->core.irq; count++) s->cycle();
    return count;
}

// Both return -1 if the port does not answer.
EXPORTED int64_t read_register(Simulation* s, uint32_t offset) {
    auto& c = s->core;
    c.s_axil_araddr = offset;
    c.s_axil_arvalid = 1;
    s->until(c.s_axil_arready);
    c.s_axil_arvalid = 0;
    const int64_t value = s->until(c.s_axil_rvalid) ? int64_t{c.s_axil_rdata} : -1;
    c.s_axil_rready = 1;
    s->cycle();
    c.s_axil_rready = 0;
    return value;
}

EXPORTED int64_t write_register(Simulation* s, uint32_t offset, uint32_t value) {
    auto& c = s->core;
    c.s_axil_awaddr = offset;
    c.s_axil_wdata = value;
    c.s_axil_wstrb = 15;
    c.s_axil_awvalid = c.s_axil_wvalid = c.s_axil_bready = 1;
    s->until(c.s_axil_awready);
    c.s_axil_awvalid = c.s_axil_wvalid = 0;
    return s->until(c.s_axil_bvalid) ? 0 : -1;
}
