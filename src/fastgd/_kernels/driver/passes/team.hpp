// Shares out the work of one pass among a *team*: the calling thread, which is member 0, and the
// helper threads of helpers.hpp. Members claim shares as they come free, so a slow one delays
// little.
#pragma once
#include <Python.h>

#include <algorithm>

#include "helpers.hpp"

// Rows are cut into blocks, each with sums of its own, and a block into slices, between which
// the pass can be stopped. Those cuts depend on the shape alone, and so does the result. A block's
// sums may be shared out as parts, which changes no bit. A *share* is one part of one block.
enum { MAX_SHARES = 256 };
struct Cuts {
    Py_ssize_t n_rows, block_rows, slice_rows, n_parts;
};

// Does rows [start, stop) of one share. Returns 0, or a fault that stops the whole team.
typedef int (*SliceWork)(void* context, int member, Py_ssize_t share, Py_ssize_t start, Py_ssize_t stop);

static std::atomic<helpers::Clock::time_point> last_pass_ended;

// Calls `work` on every slice of every share, on up to n_members threads. The caller must not hold
// the GIL. Returns 0, a fault that `work` returned, or -1 with a Python error set.
// A pass that is `brief` would not repay the start of a thread, unless it is one of a series.
//
// Only Python's main thread handles signals, and only it may take the GIL to look for them. Any
// other that asks while Python exits is ended on the spot, with the helpers still using its stack.
static int run_team(int n_members, bool brief, bool on_main_thread, Cuts cuts, SliceWork work, void* context) {
    using helpers::Clock;
    using namespace std::chrono_literals;
    const Py_ssize_t n_shares = (cuts.n_rows + cuts.block_rows - 1) / cuts.block_rows * cuts.n_parts;
    std::atomic<bool> taken[MAX_SHARES] = {};
    std::atomic<int> fault{0};
    bool interrupted = false;
    auto last_check = Clock::now();

    auto check_signals = [&] {
        if (!on_main_thread || interrupted || Clock::now() - last_check < 50ms) return;
        PyGILState_STATE gil = PyGILState_Ensure();
        interrupted = PyErr_CheckSignals() != 0;
        PyGILState_Release(gil);
        if (interrupted) fault = -1;
        last_check = Clock::now();
    };
    // Each member starts at a place of its own and goes round, so that what it prefetches at the
    // end of one block is usually the start of its next.
    auto take_shares = [&](int member) {
        for (Py_ssize_t turn = 0; turn < n_shares; turn++) {
            Py_ssize_t share = (member * n_shares / n_members + turn) % n_shares, block = share / cuts.n_parts;
            if (taken[share].load(std::memory_order_relaxed) || taken[share].exchange(true)) continue;
            Py_ssize_t end = std::min(cuts.n_rows, (block + 1) * cuts.block_rows);
            for (Py_ssize_t start = block * cuts.block_rows; start < end; start += cuts.slice_rows) {
                if (fault) return;
                if (int found = work(context, member, share, start, std::min(end, start + cuts.slice_rows)))
                    fault = found;
                if (member == 0) check_signals();
            }
        }
    };

    helpers::Errand errand{[](void* f, int member) { (*static_cast<decltype(take_shares)*>(f))(member); },
                           &take_shares};
    helpers::Seat* offered[MAX_SHARES];
    const bool may_hire = !brief || last_check - last_pass_ended.load() < helpers::PATIENCE;
    const int n_offered = helpers::offer(&errand, n_members - 1, may_hire, offered);
    take_shares(0);
    const int n_helping = helpers::withdraw(&errand, n_offered, offered);
    for (auto idle_since = Clock::now(); errand.n_finished < n_helping; check_signals()) {
        if (Clock::now() - idle_since < 1ms) std::this_thread::yield();
        else std::this_thread::sleep_for(100us);
    }
    last_pass_ended = Clock::now();
    return interrupted ? -1 : fault.load();
}
