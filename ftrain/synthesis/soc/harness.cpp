// Clocks the SoC, and carries its Ethernet frames over the socket that is standard input.
// A frame goes out after the time, in picoseconds, at which it ended. The serial port is printed.
#include <sys/socket.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "Vsoc.h"

namespace {

constexpr uint64_t RESET_PS = 200'000;
// Time stops this long after the last frame, until the next, so a slow host does not count.
constexpr uint64_t QUIET_PS = 20'000'000;
constexpr int GAP_BYTES = 12;

struct Clock {
    CData& wire;
    uint64_t period, next;
};

class Line {
  public:
    explicit Line(Vsoc& soc) : soc(soc) {}

    // One byte time. False once the socket is closed.
    bool tick(uint64_t now) {
        if (soc.eth_source_valid) {
            outgoing.push_back(soc.eth_source_data);
        } else if (!outgoing.empty()) {
            outgoing.insert(outgoing.begin(), (uint8_t*)&now, (uint8_t*)(&now + 1));
            send(0, outgoing.data(), outgoing.size(), 0);
            outgoing.clear();
        }
        soc.eth_sink_valid = at < length;
        if (soc.eth_sink_valid) soc.eth_sink_data = incoming[at];
        if (soc.eth_sink_valid || soc.eth_source_valid) active = now;
        if (++at < length + GAP_BYTES) return true;
        length = recv(0, incoming, sizeof incoming, now > active + QUIET_PS ? 0 : MSG_DONTWAIT);
        at = 0;
        if (length == 0) return false;
        length = std::max(length, 0L);
        return true;
    }

  private:
    Vsoc& soc;
    std::vector<uint8_t> outgoing;
    uint8_t incoming[2048];
    long at = 0, length = 0;
    uint64_t active = 0;
};

}  // namespace

// The arguments are the periods of sys, net and the line, in picoseconds.
int main(int, char** arguments) {
    Vsoc soc;
    Line line(soc);
    soc.serial_source_ready = 1;
    auto clock = [&](CData& wire, int n) { return Clock{wire, strtoull(arguments[n], 0, 10), 0}; };
    Clock clocks[] = {clock(soc.sys_clock, 1), clock(soc.net_clock, 2), clock(soc.line_clock, 3)};
    for (;;) {
        uint64_t now = std::min({clocks[0].next, clocks[1].next, clocks[2].next});
        soc.reset = now < RESET_PS;
        soc.eval();
        for (Clock& clock : clocks) {
            clock.wire = clock.next == now;
            if (clock.wire) clock.next += clock.period;
        }
        soc.eval();
        if (soc.sys_clock && soc.serial_source_valid) putchar(soc.serial_source_data), fflush(stdout);
        if (soc.line_clock && !soc.reset && !line.tick(now)) return 0;
        for (Clock& clock : clocks) clock.wire = 0;
    }
}
