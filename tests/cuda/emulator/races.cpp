// The race checker. With EMULATOR_RACES=1, g++ makes each kernel report its reads and writes here.
//
// Two accesses to one place race if one is a write, and no barrier lies between them. Threads take
// turns, so the number of its turn says all about an access: it is unordered with the present one
// if it was made by an earlier block of this launch, or by an earlier thread since the last barrier.
// Only accesses of one width are compared, where 8 bytes count as 4 twice. Atomics are not seen.
#include <dlfcn.h>

#include <array>
#include <set>
#include <unordered_map>

#include "emulator.h"

using Turn = unsigned long long;
struct History { Turn last_write, first_read; };

static Turn turn, turn_at_launch, turn_at_block, turn_at_barrier;
static int barrier_line;
static Launch launch;

void emulator::races::begin_launch(const Launch &next) { launch = next; turn_at_launch = ++turn; }
void emulator::races::begin_block() { turn_at_block = ++turn; }
void emulator::races::pass_barrier() { turn_at_barrier = ++turn; barrier_line = 0; }
void emulator::races::begin_turn() { ++turn; }

// The file and line of an instruction in a kernel.
static string source_line(const void *instruction)
{
    Dl_info library;
    dladdr(instruction, &library);
    char offset[32], line[4096] = "";
    sprintf(offset, "%zx", size_t(instruction) - size_t(library.dli_fbase) - 1);
    string command = "LD_PRELOAD= addr2line -e '" + string(library.dli_fname) + "' " + offset;
    if (FILE *output = popen(command.c_str(), "r")) {
        if (fgets(line, sizeof line, output))
            line[strcspn(line, "\n")] = 0;
        pclose(output);
    }
    return line;
}

static void report(const char *what, const void *instruction)
{
    static std::set<const void *> reported;
    if (reported.insert(instruction).second)
        fail(0, string(what) + ", in " + launch.name + " at " + source_line(instruction));
}

void emulator::races::reach_barrier(int line, const void *instruction)
{
    if (barrier_line && barrier_line != line)
        report("a block's threads wait at different barriers", instruction);
    barrier_line = line;
}

static History &history_of(size_t address, size_t width)
{
    const size_t PAGE = 256;
    static std::unordered_map<size_t, std::array<History, PAGE>> pages_by_width[5];
    size_t index = address / width;
    return pages_by_width[width][index / PAGE][index % PAGE];
}

void emulator::races::access(const void *start, size_t size, size_t alignment, bool is_write,
                             const void *instruction)
{
    const bool is_shared = launch.static_shared.holds(start, size) ||
                           launch.dynamic_shared.holds(start, size);
    if (!is_shared && (launch.stacks.holds(start, size) || launch.module.holds(start, size)))
        return;
    if (!is_shared && !on_device(start, size) && !is_pinned(start)) {
        report(is_write ? "a write out of bounds" : "a read out of bounds", instruction);
        _Exit(1); // before it does any harm
    }
    if (size_t(start) % alignment)
        report("a misaligned access", instruction);

    // Each block has shared memory of its own, so there an earlier block's access does not count.
    auto is_unordered = [&](Turn other) {
        return (turn_at_barrier < other && other < turn) ||
               (!is_shared && turn_at_launch < other && other < turn_at_block);
    };
    const size_t width = size % 4 == 0 ? 4 : size % 2 == 0 ? 2 : 1;
    for (size_t offset = 0; offset < size; offset += width) {
        History &history = history_of(size_t(start) + offset, width);
        if (is_unordered(history.last_write))
            report(is_write ? "race: two threads write one place"
                            : "race: a read of what another thread writes", instruction);
        if (is_write && is_unordered(history.first_read))
            report("race: a write to what another thread reads", instruction);
        if (is_write)
            history.last_write = turn;
        else if (!is_unordered(history.first_read))
            history.first_read = turn;
    }
}
