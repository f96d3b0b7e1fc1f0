/* Loads the engine, on a thread of its own, once the process has shown that it copies a lot. Until
 * then the process has no extra thread, descriptor or library. */

#include "shim.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#pragma weak dlopen
#pragma weak dlsym
#pragma weak dlerror
#pragma weak pthread_create
#pragma weak __register_atfork
/* pthread_atfork itself is not in glibc's shared library. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *library);

/* Calls of LARGE bytes or more earn the engine once they add up to PRICE, which takes about as long to
 * copy as the engine does to start. */
enum { LARGE = 64 << 10, PRICE = 64 << 20 };
#define NEVER SIZE_MAX

struct link shared = {.gates = {NEVER, NEVER, NEVER, NEVER}};

static _Atomic enum { IDLE, LOADING, STARTED } stage;
static _Atomic size_t earned;
static pid_t own_process;

struct code {
  _Atomic uintptr_t start, size;
};
static struct code engine_code, allocator_code;

/* False after vfork or a raw clone, which run no fork handler. */
bool in_own_process(void) { return getpid() == own_process; }

static bool holds(const struct code *code, const void *address) {
  return (uintptr_t)address - code->start < code->size;
}

bool is_engine_code(const void *address) { return holds(&engine_code, address); }

/* An allocator that copies in realloc may hold its lock. */
bool is_allocator_code(const void *address) { return holds(&allocator_code, address); }

/* Widens `code` from one address to the segment that holds it. */
static int widen(struct dl_phdr_info *object, size_t size, void *argument) {
  struct code *code = argument;
  (void)size;
  for (const ElfW(Phdr) *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
    uintptr_t start = object->dlpi_addr + segment->p_vaddr;
    if (segment->p_type == PT_LOAD && code->start - start < segment->p_memsz) {
      code->start = start;
      code->size = segment->p_memsz;
      return 1;
    }
  }
  return 0;
}

static void locate(struct code *code, uintptr_t function) {
  if (code->size != 0) return;
  code->start = function;
  dl_iterate_phdr(widen, code);
}

static void set_gates(size_t size) {
  for (int operation = 0; operation < OPERATIONS; operation++) shared.gates[operation] = size;
}

static void give_up(const char *cause) {
  static const char before[] = "memlane: the preload library offloads nothing in this process: ";
  struct iovec line[] = {{(void *)before, sizeof before - 1}, {(void *)cause, strlen(cause)}, {"\n", 1}};
  sigset_t all, usual;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &usual);
  (void)!writev(STDERR_FILENO, line, 3);
  sigprocmask(SIG_SETMASK, &usual, NULL);
  set_gates(NEVER);
  stage = STARTED;
}

static void *load_and_serve(void *unused) {
  void *library = dlopen(ENGINE_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  void (*serve)(struct link *) = library ? dlsym(library, ENGINE_ENTRY) : NULL;
  if (!serve) {
    give_up(dlerror());
    return unused;
  }
  locate(&engine_code, (uintptr_t)serve);
  stage = STARTED;
  serve(&shared);
  give_up("the engine could not start; check this process's limits (ulimit -a)");
  return unused;
}

static void start_engine(void) {
  if (!__register_atfork || !dlopen || !pthread_create) {
    give_up("the engine needs glibc 2.34 or later");
    return;
  }
  /* No signal that is meant for the program may land on the engine's threads. */
  sigset_t all, usual;
  pthread_t thread;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &usual);
  int failed = pthread_create(&thread, NULL, load_and_serve, NULL);
  sigprocmask(SIG_SETMASK, &usual, NULL);
  if (failed) give_up("it cannot start a thread; check this process's limits (ulimit -a)");
}

void earn_engine(size_t size, const void *caller) {
  if (stage != IDLE || atomic_fetch_add(&earned, size) + size < PRICE) return;
  if (is_allocator_code(caller) || !in_own_process() || may_be_in_handler()) {
    /* Asking is not free, so the next try has to be earned too. */
    earned = 0;
    return;
  }
  __typeof__(+stage) idle = IDLE;
  if (atomic_compare_exchange_strong(&stage, &idle, LOADING)) start_engine();
}

/* Waits, for a few seconds at most, since the thread that it waits for may need a lock that this one holds. */
static void wait_while(bool (*pending)(void)) {
  for (int turn = 0; turn < 20000 && pending(); turn++) nanosleep(&(struct timespec){0, 100000}, NULL);
}

static bool is_loading(void) { return stage == LOADING; }

static bool is_starting(void) { return !shared.engine && shared.gates[MEMCPY] != NEVER; }

/* A child would inherit a loader that is halfway through a library. */
static void before_fork(void) { wait_while(is_loading); }

/* The engine's threads stay with the parent. The child earns an engine of its own, unless it has
 * inherited half of one. */
static void in_child(void) {
  bool whole = stage == IDLE || shared.engine;
  shared.engine = NULL;
  own_process = getpid();
  earned = shared.offloads_everything ? PRICE : 0;
  stage = whole ? IDLE : STARTED;
  set_gates(whole ? LARGE : NEVER);
}

__attribute__((constructor)) static void set_up(void) {
  find_originals();
  const char *mode = getenv("MEMLANE_PRELOAD");
  if (!mode || !*mode) mode = "policy";
  if (strcmp(mode, "off") == 0) return;
  shared.offloads_everything = strcmp(mode, "static") == 0;
  if (!shared.offloads_everything && strcmp(mode, "policy") != 0) {
    give_up("set MEMLANE_PRELOAD to policy, static or off");
    return;
  }
  own_process = getpid();
  locate(&allocator_code, (uintptr_t)malloc);
  if (__register_atfork) __register_atfork(before_fork, NULL, in_child, NULL);
  set_gates(LARGE);
  if (shared.offloads_everything) {
    stage = LOADING;
    start_engine();
    wait_while(is_starting);
  }
}
