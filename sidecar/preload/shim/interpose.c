/* The functions that the library replaces. A small call costs one comparison and one jump. */

#include "shim.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <strings.h>

#pragma weak dlsym
#pragma weak __chk_fail
_Noreturn void __chk_fail(void);

#define EXPORT __attribute__((visibility("default")))
#define CALLER __builtin_return_address(0)

/* Stand-ins that reach the C library's own code by names that are not replaced. They serve other
 * libraries' constructors, and for good where there is no dlsym, as in glibc before 2.34 without libdl. */

static void *move_by_bcopy(void *to, const void *from, size_t size) {
  bcopy(from, to, size);
  return to;
}

static void *fill_by_doubling(void *to, int byte, size_t size) {
  enum { SEED = 16, STAYS_CACHED = 16 << 10 };
  unsigned char *bytes = to;
  if (byte == 0) {
    bzero(to, size);
    return to;
  }
  size_t done = 0;
  for (; done < size && done < SEED; done++) bytes[done] = (unsigned char)byte;
  while (done < size) {
    size_t step = done < STAYS_CACHED ? done : STAYS_CACHED;
    if (step > size - done) step = size - done;
    bcopy(bytes, bytes + done, step);
    done += step;
  }
  return to;
}

static void *(*original_memcpy)(void *, const void *, size_t) = move_by_bcopy;
static void *(*original_memmove)(void *, const void *, size_t) = move_by_bcopy;
static void *(*original_memset)(void *, int, size_t) = fill_by_doubling;
/* In glibc and musl it is memcmp under another name. */
static int (*original_memcmp)(const void *, const void *, size_t) = bcmp;

void find_originals(void) {
  if (!dlsym) return;
  original_memcpy = dlsym(RTLD_NEXT, "memcpy");
  original_memmove = dlsym(RTLD_NEXT, "memmove");
  original_memset = dlsym(RTLD_NEXT, "memset");
  original_memcmp = dlsym(RTLD_NEXT, "memcmp");
}

static inline bool is_small(enum operation operation, size_t size) {
  return __builtin_expect(size < atomic_load_explicit(&shared.gates[operation], memory_order_relaxed), 1);
}

/* Other threads or a device write the destination, so nothing may take this thread out of the call
 * meanwhile: no handler's longjmp, and no cancellation. Threads that the engine starts inherit the mask. */
static bool run_undisturbed(void *engine, struct call *call) {
  sigset_t all, usual;
  int cancellation;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &usual);
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
  bool done = shared.run(engine, call);
  pthread_setcancelstate(cancellation, NULL);
  sigprocmask(SIG_SETMASK, &usual, NULL);
  return done;
}

static bool offload(struct call *call, const void *caller) {
  if (is_engine_code(caller)) return false;
  int usual_errno = errno;
  bool done = false;
  void *engine = atomic_load_explicit(&shared.engine, memory_order_acquire);
  if (engine) {
    call->restrained = is_allocator_code(caller) || catches_faults() || may_be_in_handler() || !in_own_process();
    done = call->restrained ? shared.run(engine, call) : run_undisturbed(engine, call);
  } else {
    earn_engine(call->size, caller);
  }
  errno = usual_errno;
  return done;
}

__attribute__((noinline)) static void *copy_large(void *to, const void *from, size_t size,
                                                  enum operation operation, const void *caller) {
  struct call call = {.operation = operation, .first = to, .second = from, .size = size};
  return offload(&call, caller) ? to : original_memmove(to, from, size);
}

__attribute__((noinline)) static void *fill_large(void *to, int byte, size_t size, const void *caller) {
  struct call call = {.operation = MEMSET, .first = to, .fill = (unsigned char)byte, .size = size};
  return offload(&call, caller) ? to : original_memset(to, byte, size);
}

__attribute__((noinline)) static int compare_large(const char *a, const char *b, size_t size, const void *caller) {
  /* Most comparisons end early, whatever their size. */
  enum { HEAD = 4096 };
  int order = size > HEAD && !shared.offloads_everything ? original_memcmp(a, b, HEAD) : 0;
  if (order != 0) return order;
  struct call call = {.operation = MEMCMP, .first = (void *)a, .second = b, .size = size};
  size_t same = offload(&call, caller) ? call.same : 0;
  return original_memcmp(a + same, b + same, size - same);
}

#define COPY(operation, original) \
  (is_small(operation, size) ? original(to, from, size) : copy_large(to, from, size, operation, CALLER))
#define FILL (is_small(MEMSET, size) ? original_memset(to, byte, size) : fill_large(to, byte, size, CALLER))

EXPORT void *memcpy(void *to, const void *from, size_t size) { return COPY(MEMCPY, original_memcpy); }

EXPORT void *memmove(void *to, const void *from, size_t size) { return COPY(MEMMOVE, original_memmove); }

EXPORT void *memset(void *to, int byte, size_t size) { return FILL; }

EXPORT int memcmp(const void *a, const void *b, size_t size) {
  return is_small(MEMCMP, size) ? original_memcmp(a, b, size) : compare_large(a, b, size, CALLER);
}

/* What a program built with _FORTIFY_SOURCE calls when it knows the destination's size. */

__attribute__((noinline, cold)) _Noreturn static void overflow(void) {
  if (__chk_fail) __chk_fail();
  __builtin_trap();
}

EXPORT void *__memcpy_chk(void *to, const void *from, size_t size, size_t room) {
  if (size > room) overflow();
  return COPY(MEMCPY, original_memcpy);
}

EXPORT void *__memmove_chk(void *to, const void *from, size_t size, size_t room) {
  if (size > room) overflow();
  return COPY(MEMMOVE, original_memmove);
}

EXPORT void *__memset_chk(void *to, int byte, size_t size, size_t room) {
  if (size > room) overflow();
  return FILL;
}
