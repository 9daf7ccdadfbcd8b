// A team of threads that lives for one pass. Nothing outlasts the call, so a fork is safe, and
// nothing spins afterwards. (OpenMP's GNU runtime hangs in a forked child.)
#pragma once
#include <Python.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <vector>

// Rows are cut into blocks, each with sums of its own, and a block into slices, between which
// the pass can be stopped. The cuts depend on the shape alone, and so does the result.
enum { MAX_BLOCKS = 256 };
struct Cuts {
    Py_ssize_t n_rows, block_rows, slice_rows;
};

typedef int (*SliceWork)(void* context, int member, Py_ssize_t block, Py_ssize_t start, Py_ssize_t stop);

// Call without the GIL. Returns 0, a fault that `work` returned, or -1 with a Python error set.
//
// Only Python's main thread handles signals, and only it may take the GIL to look for them. Any
// other that asks while Python exits is ended on the spot, with the helpers still using its stack.
static int run_team(int n_members, bool on_main_thread, Cuts cuts, SliceWork work, void* context) {
    using Clock = std::chrono::steady_clock;
    using namespace std::chrono_literals;
    const Py_ssize_t n_blocks = (cuts.n_rows + cuts.block_rows - 1) / cuts.block_rows;
    std::atomic<bool> taken[MAX_BLOCKS] = {};
    std::atomic<int> fault{0}, n_finished{0};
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
    auto take_blocks = [&](int member) {
        for (Py_ssize_t turn = 0; turn < n_blocks; turn++) {
            Py_ssize_t block = (member * n_blocks / n_members + turn) % n_blocks;
            if (taken[block].load(std::memory_order_relaxed) || taken[block].exchange(true)) continue;
            Py_ssize_t end = std::min(cuts.n_rows, (block + 1) * cuts.block_rows);
            for (Py_ssize_t start = block * cuts.block_rows; start < end; start += cuts.slice_rows) {
                if (fault) return;
                if (int found = work(context, member, block, start, std::min(end, start + cuts.slice_rows)))
                    fault = found;
                if (member == 0) check_signals();
            }
        }
    };

    std::vector<std::thread> helpers;
    try {
        for (int member = 1; member < n_members; member++)
            helpers.emplace_back([&, member] { take_blocks(member); n_finished++; });
    } catch (const std::exception&) {
        // No more threads to be had: those that started share all the blocks.
    }
    take_blocks(0);
    for (auto idle_since = Clock::now(); n_finished < int(helpers.size()); check_signals()) {
        if (Clock::now() - idle_since < 1ms) std::this_thread::yield();
        else std::this_thread::sleep_for(100us);
    }
    for (auto& helper : helpers) helper.join();
    return interrupted ? -1 : fault.load();
}
