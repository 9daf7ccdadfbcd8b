// A pool of helper threads. Each helps with a pass, waits half a millisecond for another, and then
// ends. So a loop of small passes starts them once, and an idle process has none. OpenMP would not
// do: its GNU runtime keeps its threads, and hangs in a forked child.
//
// Each helper has a `Seat`, whose state is one atomic pointer. A caller offers an `Errand` by
// swapping it for WAITING. The helper takes it up by swapping it for BUSY, or the caller withdraws
// it by swapping WAITING back. So no caller waits for a helper that has not begun.
#pragma once
#include <atomic>
#include <chrono>
#include <exception>
#include <mutex>
#include <thread>
#ifndef _WIN32
#include <pthread.h>
#endif

namespace helpers {
using Clock = std::chrono::steady_clock;
constexpr auto PATIENCE = std::chrono::microseconds(500);
constexpr int MAX_SEATS = 1024;

// Work that any number of helpers may join. Each calls `run` once, with a number from 1 upwards.
struct Errand {
    void (*run)(void* context, int member);
    void* context;
    std::atomic<int> n_started{0}, n_finished{0};
};

// A seat holds the errand that it is offered, or else one of these.
static Errand* const VACANT = nullptr;
static Errand waiting_mark, busy_mark;
static Errand* const WAITING = &waiting_mark;
static Errand* const BUSY = &busy_mark;

struct alignas(128) Seat {
    std::atomic<Errand*> state{VACANT};
    std::thread* thread = nullptr;  // Never destroyed at exit, when it may still be running.

    // Changes the state if it is `from`, and returns whether it did.
    bool change(Errand* from, Errand* to) {
        return state.load(std::memory_order_relaxed) == from && state.compare_exchange_strong(from, to);
    }
    // Joins the thread that has left this seat, if there is one.
    void bury() {
        if (thread) thread->join();
        delete thread;
        thread = nullptr;
    }
};
static Seat seats[MAX_SEATS];
static std::atomic<int> n_seats{0};  // that have ever been used
static std::atomic<bool> forking{false};
static std::mutex hiring;  // guards each Seat::thread, and is held while a seat leaves VACANT

// The life of a helper: it runs each errand that it is offered, until it has been idle too long.
static void serve(Seat* seat) {
    for (auto idle_since = Clock::now();;) {
        Errand* errand = seat->state;
        if (errand != WAITING && seat->change(errand, BUSY)) {
            errand->run(errand->context, ++errand->n_started);
            seat->state = WAITING;
            errand->n_finished++;  // The errand may now vanish.
            idle_since = Clock::now();
        } else if ((forking || Clock::now() - idle_since > PATIENCE) && seat->change(WAITING, VACANT)) {
            return;
        } else {
            std::this_thread::yield();
        }
    }
}

// Python warns of a fork among threads, so those that wait are ended first.
static void before_fork() {
    hiring.lock();
    forking = true;
    for (int i = 0; i < n_seats; i++) {
        while (seats[i].state == WAITING) std::this_thread::yield();
        if (seats[i].state == VACANT) seats[i].bury();
    }
}
static void after_fork() {
    forking = false;
    hiring.unlock();
}
static void in_child() {
    for (int i = 0; i < n_seats; i++) {
        seats[i].state = VACANT;
        seats[i].thread = nullptr;  // A child has none of its parent's threads to join.
    }
    after_fork();
}
#ifndef _WIN32
static const int fork_handlers = pthread_atfork(before_fork, after_fork, in_child);
#endif

// Starts a helper with the errand on offer. Returns its seat, or null if none can be started.
static Seat* hire(Errand* errand) {
    std::lock_guard<std::mutex> lock(hiring);
    int i = 0;
    while (i < MAX_SEATS && seats[i].state != VACANT) i++;
    if (i == MAX_SEATS) return nullptr;
    if (i == n_seats) n_seats++;
    seats[i].bury();
    seats[i].state = errand;
    try {
        seats[i].thread = new std::thread(serve, seats + i);
        return seats + i;
    } catch (const std::exception&) {
        // No more threads are to be had. The seat was never WAITING, so no one else has seen it.
        seats[i].state = VACANT;
        return nullptr;
    }
}

// Offers the errand to up to `count` helpers, and returns how many seats it wrote to `offered`.
static int offer(Errand* errand, int count, bool may_hire, Seat** offered) {
    int found = 0;
    for (int i = 0; i < n_seats && found < count; i++)
        if (seats[i].change(WAITING, errand)) offered[found++] = seats + i;
    while (may_hire && found < count && (offered[found] = hire(errand))) found++;
    return found;
}

// Takes back the offers that no helper has taken up yet, and returns how many were taken up.
static int withdraw(Errand* errand, int count, Seat** offered) {
    int taken_up = 0;
    for (int i = 0; i < count; i++) taken_up += !offered[i]->change(errand, WAITING);
    return taken_up;
}
}  // namespace helpers
