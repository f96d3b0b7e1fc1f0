/* Programs that know nothing of memlane, and use the four functions in the ways that are hard to
 * offload. Run with a case's name. Built with -fno-builtin, so that every call is made. */

#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

void *__memcpy_chk(void *to, const void *from, size_t size, size_t room);
void *__memmove_chk(void *to, const void *from, size_t size, size_t room);
void *__memset_chk(void *to, int byte, size_t size, size_t room);

#define MIB ((size_t)1 << 20)
/* Past the size from which an uncalibrated engine writes around the cache. */
#define LARGE (13 * MIB)
#define CHECK(holds) ((holds) ? (void)0 : fail(#holds, __LINE__))

static void fail(const char *what, int line) {
  fprintf(stderr, "line %d: %s\n", line, what);
  _exit(1);
}

static unsigned char *map(size_t size) {
  void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

/* The reference: a byte that depends on its place and on a seed. */
static unsigned char pattern(size_t at, unsigned seed) { return (unsigned char)(at + (at >> 8) * 7 + (at >> 16) * 31 + seed); }

static void paint(unsigned char *bytes, size_t size, unsigned seed) {
  for (size_t at = 0; at < size; at++) bytes[at] = pattern(at, seed);
}

/* Whether `size` bytes hold the pattern from `offset` on. */
static int holds(const unsigned char *bytes, size_t size, size_t offset, unsigned seed) {
  unsigned char differences = 0;
  for (size_t at = 0; at < size; at++) differences |= bytes[at] ^ pattern(offset + at, seed);
  return differences == 0;
}

static int is_all(const unsigned char *bytes, size_t size, unsigned char byte) {
  unsigned char differences = 0;
  for (size_t at = 0; at < size; at++) differences |= bytes[at] ^ byte;
  return differences == 0;
}

static int threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = -2;
  while (readdir(tasks)) count++;
  closedir(tasks);
  return count;
}

static void check_size(unsigned char *arena, size_t size, int fortified) {
  size_t total = 2 * size + 200;
  /* Apart, touching, overlapping widely and narrowly, and the same; each in both directions. */
  size_t distances[] = {size + 77, size, size / 2 + 1, 3, 0};
  for (unsigned turn = 0; turn < 10; turn++) {
    size_t distance = distances[turn / 2], to = 5 + (turn % 2 ? distance : 0), from = 5 + (turn % 2 ? 0 : distance);
    paint(arena, total, turn);
    void *result = distance >= size ? fortified ? __memcpy_chk(arena + to, arena + from, size, size) : memcpy(arena + to, arena + from, size)
                   : fortified      ? __memmove_chk(arena + to, arena + from, size, size)
                                    : memmove(arena + to, arena + from, size);
    CHECK(result == arena + to && holds(arena + to, size, from, turn));
    CHECK(holds(arena, to, 0, turn) && holds(arena + to + size, total - to - size, to + size, turn));
  }
  for (int byte = 0; byte < 0x200; byte += 0x1a5) {
    paint(arena, total, 0);
    CHECK((fortified ? __memset_chk(arena + 9, byte, size, size) : memset(arena + 9, byte, size)) == arena + 9);
    CHECK(is_all(arena + 9, size, (unsigned char)byte) && holds(arena, 9, 0, 0) && holds(arena + 9 + size, 99, 9 + size, 0));
  }
  unsigned char *a = arena + 1, *b = arena + size + 50;
  paint(a, size + 1, 0);
  paint(b, size, 0);
  CHECK(memcmp(a, b, size) == 0);
  /* Each difference is before the last, and of the other sign. */
  size_t places[] = {size - 1, size / 2, 0};
  for (int turn = 0; turn < 3 && size > 4; turn++) {
    a[places[turn]] = turn % 2 ? 1 : 200;
    b[places[turn]] = 100;
    CHECK(turn % 2 ? memcmp(a, b, size) < 0 : memcmp(a, b, size) > 0);
  }
}

static void results(void) {
  unsigned char *arena = map(2 * LARGE + 4096);
  size_t sizes[] = {0, 1, 17, 4095, 4097, 65535, 65536, 300001, 3 * MIB};
  errno = EDOM;
  for (unsigned at = 0; at < sizeof sizes / sizeof *sizes; at++) check_size(arena, sizes[at], at % 2);
  check_size(arena, LARGE + 13, 0);
  CHECK(errno == EDOM);
}

/* This runs before any library's constructor. */
static void before_everything(void) {
  static unsigned char arena[2 * 100003 + 200];
  check_size(arena, 100003, 0);
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(void) = before_everything;

static void overflow(void) {
  char small[8];
  __memcpy_chk(small, "123456789", 9, sizeof small);
}

static void light_use(void) {
  unsigned char *from = map(MIB), *to = map(MIB);
  for (int turn = 0; turn < 10; turn++) memcpy(to, from, MIB);
  for (int turn = 0; turn < 10000; turn++) memcpy(to, from, 32768);
  CHECK(threads() == 1);
}

/* Copies until the library has started its thread. */
static void earn(void) {
  unsigned char *from = map(MIB), *to = map(MIB);
  for (int before = threads(); threads() == before;) memcpy(to, from, MIB);
}

static unsigned char *source, *destination;
static volatile sig_atomic_t handled;
static sigjmp_buf escape;

static void prepare(int signal_number, void (*handler)(int), int flags) {
  source = map(LARGE), destination = map(LARGE);
  paint(source, LARGE, 1);
  sigaction(signal_number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
}

static void alarm_in(long microseconds) { setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, microseconds}}, NULL); }

static void copy_in_handler(int signal_number) {
  (void)signal_number;
  memset(destination, 0, LARGE);
  memcpy(destination, source, LARGE);
  CHECK(holds(destination, LARGE, 0, 1));
  if (++handled < 20) alarm_in(300);
}

/* The handler interrupts malloc, with its lock held, or another copy. */
static void copy_in_handlers(void) {
  unsigned char *other = map(LARGE);
  prepare(SIGALRM, copy_in_handler, 0);
  for (alarm_in(300); handled < 20;) {
    free(malloc(5000));
    if (handled % 4 == 3) memcpy(other, source, LARGE);
  }
}

static void jump_out(int signal_number) { siglongjmp(escape, signal_number); }

/* Once the program has left a copy, nothing may go on writing for it. */
static void jump_out_of_copies(void) {
  prepare(SIGALRM, jump_out, 0);
  for (volatile int turn = 0; turn < 10; turn++) {
    if (!sigsetjmp(escape, 1)) {
      for (alarm_in(200 + 100 * turn);;) memcpy(destination, source, LARGE);
    }
    mprotect(destination, LARGE, PROT_NONE);
    usleep(2000);
    mprotect(destination, LARGE, PROT_READ | PROT_WRITE);
  }
}

static pthread_t main_thread;

static void unprotect(int signal_number) {
  (void)signal_number;
  CHECK(pthread_equal(pthread_self(), main_thread));
  handled++;
  mprotect(destination, LARGE, PROT_READ | PROT_WRITE);
}

/* As a garbage collector's write barrier does. */
static void recover_from_faults(void) {
  main_thread = pthread_self();
  prepare(SIGSEGV, unprotect, 0);
  for (int turn = 0; turn < 10; turn++) {
    mprotect(destination + turn * MIB, 4096, PROT_READ);
    memcpy(destination, source, LARGE);
  }
  CHECK(handled == 10 && holds(destination, LARGE, 0, 1));
}

/* The engine's threads must not take a signal that the program has blocked in order to wait for it. */
static void wait_for_a_signal(void) {
  sigset_t wanted;
  int received;
  prepare(SIGUSR1, SIG_DFL, 0);
  memcpy(destination, source, LARGE);
  sigemptyset(&wanted);
  sigaddset(&wanted, SIGUSR1);
  sigprocmask(SIG_BLOCK, &wanted, NULL);
  kill(getpid(), SIGUSR1);
  CHECK(sigwait(&wanted, &received) == 0 && threads() > 1);
}

static void *copy_for_ever(void *to) {
  for (;; pthread_testcancel()) memcpy(to, source, LARGE);
  return NULL;
}

/* The first forks race the engine's start. Each child earns an engine of its own, if it can have one. */
static void fork_while_copying(void) {
  pthread_t copier;
  prepare(SIGUSR1, SIG_DFL, 0);
  earn();
  pthread_create(&copier, NULL, copy_for_ever, map(LARGE));
  for (int turn = 0, status; turn < 6; turn++) {
    if (turn == 5) sleep(1);
    if (fork() == 0) {
      CHECK(threads() == 1);
      if (turn == 5) earn();
      for (int copy = 0; copy < 8; copy++) memcpy(destination, source, LARGE);
      exit(!holds(destination, LARGE, 0, 1));
    }
    CHECK(wait(&status) > 0 && status == 0);
  }
  CHECK(pthread_cancel(copier) == 0 && pthread_join(copier, NULL) == 0);
}

#ifdef OWN_ALLOCATOR
/* An allocator that copies with its lock held, as a realloc may. */
void *__libc_malloc(size_t size);
static __thread int locked;

void *malloc(size_t size) {
  CHECK(!locked);
  return __libc_malloc(size);
}

static void copy_in_the_allocator(void) {
  prepare(SIGUSR1, SIG_DFL, 0);
  locked = 1;
  memcpy(destination, source, LARGE);
  memset(source, 1, LARGE);
  locked = 0;
  CHECK(holds(destination, LARGE, 0, 1) && is_all(source, LARGE, 1));
}
#endif

#define CASE(name) if (strcmp(argv[1], #name) == 0) name(); else

int main(int argc, char **argv) {
  CHECK(argc == 2);
  CASE(results)
  CASE(overflow)
  CASE(light_use)
  CASE(copy_in_handlers)
  CASE(jump_out_of_copies)
  CASE(recover_from_faults)
  CASE(wait_for_a_signal)
  CASE(fork_while_copying)
#ifdef OWN_ALLOCATOR
  CASE(copy_in_the_allocator)
#endif
  fail("no such case", __LINE__);
  puts("passed");
  return 0;
}
