/* What the program does with signals, as far as it limits what a call may do.
 *
 * memcpy is async-signal-safe, and the engine's locks, allocations and threads are not. The kernel
 * does not say whether a thread is in a handler, but it blocks the signal that is being handled,
 * unless the program asked for SA_NODEFER.
 */

#include "shim.h"

#include <signal.h>
#include <time.h>

/* Looking at every signal takes 60 system calls, so a thread that blocks none trusts a recent look. */
enum { TRUSTED_NS = 20 * 1000 * 1000 };
static _Atomic int64_t all_defer_until;

static bool has_handler(int signal_number, struct sigaction *action) {
  /* With SA_RESETHAND the handler is forgotten as it starts. */
  return sigaction(signal_number, NULL, action) == 0 &&
         ((action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN) ||
          ((unsigned)action->sa_flags & SA_RESETHAND));
}

/* Crash reporters catch these, and never return to a program that goes on. */
static bool is_crash(int signal_number) {
  return signal_number == SIGSEGV || signal_number == SIGBUS || signal_number == SIGILL ||
         signal_number == SIGFPE || signal_number == SIGABRT;
}

static int64_t now(void) {
  struct timespec time = {0, 0};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1000000000 + time.tv_nsec;
}

bool may_be_in_handler(void) {
  union {
    sigset_t set;
    uint64_t bits;
  } blocked;
  sigprocmask(SIG_BLOCK, NULL, &blocked.set);
  if (blocked.bits == 0 && now() < all_defer_until) return false;
  for (int signal_number = 1; signal_number <= 64; signal_number++) {
    struct sigaction action;
    if (!has_handler(signal_number, &action)) continue;
    if (sigismember(&blocked.set, signal_number)) return true;
    if ((action.sa_flags & SA_NODEFER) && !is_crash(signal_number)) return true;
  }
  all_defer_until = now() + TRUSTED_NS;
  return false;
}

/* A program that recovers from a fault, as a JVM does for a truncated mapped file, expects it on the
 * thread that made the call. */
bool catches_faults(void) {
  struct sigaction action;
  return has_handler(SIGSEGV, &action) || has_handler(SIGBUS, &action);
}
