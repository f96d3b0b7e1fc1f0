/* What the parts of libmemlane_preload.so share.
 *
 * That library is loaded into every process of a container, whatever its C library. So it is linked
 * against nothing, and refers weakly to whatever an old glibc or musl may lack. The engine is in a
 * second library, which only a process that copies a lot ever loads.
 */
#ifndef SHIM_H
#define SHIM_H

#define _GNU_SOURCE
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#pragma GCC visibility push(hidden)

enum operation { MEMCPY, MEMMOVE, MEMSET, MEMCMP, OPERATIONS };

/* The contract with ../src/lib.rs. A change needs a new name for the engine's entry point, because
 * an upgrade can replace that library under a running process. */
struct call {
  uint32_t operation;
  /* Use this thread alone, with no lock and no allocation. */
  bool restrained;
  unsigned char fill;
  void *first;
  const void *second;
  size_t size;
  /* From memcmp: the offset of the first difference, or the size. */
  size_t same;
};

struct link {
  /* Smaller calls go straight to the C library. */
  _Atomic size_t gates[OPERATIONS];
  /* NULL until the engine runs. `run` returns false to decline a call, and has then changed nothing. */
  _Atomic(void *) engine;
  bool (*run)(void *engine, struct call *call);
  bool offloads_everything;
};

#define ENGINE_LIBRARY "$ORIGIN/libmemlane_offload.so"
#define ENGINE_ENTRY "memlane_offload_serve_v1"

extern struct link shared;

/* start.c */
bool in_own_process(void);
bool is_engine_code(const void *address);
bool is_allocator_code(const void *address);
void earn_engine(size_t size, const void *caller);

/* signals.c */
bool may_be_in_handler(void);
bool catches_faults(void);

/* interpose.c */
void find_originals(void);

#pragma GCC visibility pop

#endif
