// Runs each thread of a block as a fibre. A warp runs as far as it can before the next one starts, and
// the order alternates, so a missing barrier gives a wrong result.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

Index stand_in_thread, stand_in_block;

namespace {
const unsigned WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 20;
enum Wait { SHUFFLE, BARRIER, FINISHED };

struct Fibre {
  jmp_buf place;
  bool started;
  Wait wait;
  unsigned shuffles;
  unsigned long long offered[2];  // two, since a lane may offer again before its partner has read
} fibres[MOST_THREADS];

jmp_buf scheduler;
void (*running)(const char*);
const char* running_arguments;
unsigned block_threads;
char first_problem[200];

void yield(Wait wait) {
  Fibre& self = fibres[stand_in_thread.x];
  self.wait = wait;
  if (!_setjmp(self.place)) _longjmp(scheduler, 1);
}

void serve() {
  for (;;) {
    running(running_arguments);
    yield(FINISHED);
  }
}

// ucontext only starts a fibre: switching with it would cost a system call each time.
__attribute__((noinline)) void resume(unsigned thread) {
  stand_in_thread.x = thread;
  Fibre& fibre = fibres[thread];
  if (_setjmp(scheduler)) return;
  if (fibre.started) _longjmp(fibre.place, 1);
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, serve, 0);
  fibre.started = true;
  setcontext(&context);
}

// Runs a warp up to its next barrier or its end.
Wait run_warp(unsigned first, bool backwards) {
  const unsigned lanes = block_threads - first < WARP ? block_threads - first : WARP;
  do {
    for (unsigned i = 0; i < lanes; ++i) resume(first + (backwards ? lanes - 1 - i : i));
    for (unsigned i = 0; i < lanes; ++i)
      if (fibres[first + i].wait != fibres[first].wait) stand_in_fail("a warp diverges where it waits", 0);
  } while (fibres[first].wait == SHUFFLE && !*first_problem);
  return fibres[first].wait;
}

void run_block(bool backwards) {
  const unsigned warps = (block_threads + WARP - 1) / WARP;
  for (unsigned i = 0; i < block_threads; ++i) fibres[i].shuffles = 0;
  for (unsigned finished = 0; !finished && !*first_problem;) {
    for (unsigned i = 0; i < warps; ++i)
      finished += run_warp((backwards ? warps - 1 - i : i) * WARP, backwards) == FINISHED;
    if (finished && finished != warps) stand_in_fail("some warps skip a barrier", 0);
  }
}

void abandon_fibres() {
  for (Fibre& fibre : fibres) fibre.started = false;
}
}  // namespace

void stand_in_barrier() { yield(BARRIER); }

unsigned long long stand_in_shuffle_xor(unsigned long long bits, int distance) {
  const unsigned self = stand_in_thread.x, partner = self ^ distance, turn = fibres[self].shuffles++ % 2;
  if (distance >= (int)WARP || partner >= block_threads) {
    stand_in_fail("a shuffle with a thread that is not in the warp", 0);
    return bits;
  }
  fibres[self].offered[turn] = bits;
  yield(SHUFFLE);
  return fibres[partner].offered[turn];
}

void stand_in_fail(const char* problem, unsigned line) {
  if (!*first_problem)
    snprintf(first_problem, sizeof first_problem, "%s (line %u, block %u, thread %u)", problem, line,
             stand_in_block.x, stand_in_thread.x);
}

const char* stand_in_launch(void (*kernel)(const char*), const char* arguments, unsigned blocks,
                            unsigned threads, char* shared, char* shared_end) {
  running = kernel, running_arguments = arguments, block_threads = threads, *first_problem = 0;
  for (unsigned block = 0; block < blocks && !*first_problem; ++block) {
    stand_in_block.x = block;
    if (shared) memset(shared, 0xFF, shared_end - shared);
    run_block(block % 2);
  }
  if (!*first_problem) return nullptr;
  abandon_fibres();
  return first_problem;
}
